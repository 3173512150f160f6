"""Training as frameworks and launchers run it, under the installed command."""

import socket
from pathlib import Path

import pytest

from support.command_line import graphdbg
from support.training import write_script
from support.watching import CAPTURE, execute, manifest


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "1")


def first_finding():
    assert manifest()["notes"] == []
    finding = graphdbg("diagnose", CAPTURE, "--json").replies[0]["findings"][0]
    return finding["op"], finding["source"] and finding["source"]["code"]


ROOTED = """
class Rooted(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.drop = nn.Linear(4, 3), nn.Dropout(0.01)
    def forward(self, x, level):
        return (self.drop(self.first(x)).square().sum(1) * level).sqrt()
"""
LINE = "return (self.drop(self.first(x)).square().sum(1) * level).sqrt()"


def test_trainer():
    write_script(
        """
        from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments
        sizes = dict(vocab_size=20, hidden_size=8, num_attention_heads=2, intermediate_size=8)
        model = BertForTokenClassification(BertConfig(num_hidden_layers=1, **sizes))
        class Rows(torch.utils.data.IterableDataset):
            def __iter__(self):
                for row in range(99):
                    ids, labels = torch.randint(20, (5,)), torch.randint(2, (5,))
                    yield dict(input_ids=ids, labels=labels * 0 - 100 if row == 9 else labels)
        arguments = TrainingArguments(
            "out", max_steps=20, per_device_train_batch_size=1, gradient_accumulation_steps=2,
            gradient_checkpointing=True, use_cpu=True, bf16=True, report_to=[], save_strategy="no",
        )
        Trainer(model, arguments, train_dataset=Rows()).train()
        """
    )
    done = execute("train.py")
    caught = manifest()["caught"]
    assert (done.code, caught["phase"], caught["variables"]["step"]) == (1, "forward", 4)
    assert first_finding()[0] == "cross_entropy_loss"


def test_lightning():
    write_script(
        ROOTED,
        """
        import lightning
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = Rooted()
            def training_step(self, batch, index):
                loss = self.net(*batch).mean()
                self.log("loss", loss)
                return loss
            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())
        rows = torch.utils.data.TensorDataset(torch.randn(40, 4), (torch.arange(40) != 13).float())
        quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
        trainer = lightning.Trainer(max_epochs=2, gradient_clip_val=1, accelerator="cpu", **quiet)
        trainer.fit(Task(), torch.utils.data.DataLoader(rows, 2))
        """,
    )
    done = execute("train.py")
    caught = manifest()["caught"]
    assert (done.code, caught["phase"], caught["variables"]["step"]) == (1, "backward", 6)
    assert first_finding() == ("sqrt_backward", LINE)


RANKS = """
import os
def train(rank):
    torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(Rooted())
    optimiser = torch.optim.Adam(model.parameters())
    try:
        for step in range(20):
            level = torch.ones(5) * ((step, rank) != (7, 1))
            optimiser.zero_grad()
            model(torch.randn(5, 4), level).mean().backward()
            optimiser.step()
    finally:
        open(f"finally-{rank}", "w").close()
if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.spawn(train, nprocs=2)
        print("went on")
"""


@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
def test_the_rank_that_made_the_nan_is_named_and_all_end_cleanly(launcher, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(port))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    write_script(ROOTED, RANKS)
    ranks = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = execute(*["torchrun", *ranks] * (launcher == "torchrun"), "train.py")
    caught = manifest()["caught"]
    assert (done.code, done.out, "Traceback" in done.err) == (1, "", False), done.err
    assert (caught["rank"], caught["variables"]["step"]) == (1, 7)
    assert sorted(file.name for file in Path().glob("finally-*")) == ["finally-0", "finally-1"]
    assert first_finding() == ("sqrt_backward", LINE)
