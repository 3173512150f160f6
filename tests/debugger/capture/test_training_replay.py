"""A captured step is the real one: its new weights are those that PyTorch itself arrives at."""

from functools import partial

import numpy as np
import pytest
import torch

from support.training import opened, train_alone, trained_weights, watch_training

MODEL = """
middle = nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Tanh()
model = nn.Sequential(nn.Linear(4, 8), *middle, nn.Linear(8, 2))
optimiser = torch.optim.Adam(model.parameters(), 1e-2, eps=1e-3)
"""
LOOP = """
is_last = True
for step in range(4):
    x, y = torch.randn(6, 4), torch.randn(6, 2)
"""
PLAIN = "optimiser.zero_grad(); F.mse_loss(model(x), y).backward(); optimiser.step()"


def script(body, before=""):
    lines = [line.removeprefix(" " * 8) for line in body.strip("\n").splitlines()]
    return MODEL, before, LOOP + "".join(f"    {line}\n" for line in lines)


SCRIPTS = {
    "plain": script(PLAIN),
    "ops on the batch": script(
        """
        x = x.clone(); x[:, 0] = 0; x[1:3].mul_(2); x += torch.randn_like(x)
        y = torch.log1p(y.abs()) * torch.rand(6, 1, generator=own)
        loss = (F.dropout(model(x.T.T), 0.2) - y).abs().mean()
        loss += sum(p.square().sum() for p in model.parameters())
        model.zero_grad(); loss.backward(); optimiser.step()
        """,
        "own = torch.Generator().manual_seed(1)",
    ),
    "accumulation in a reused buffer": script(
        """
        for part in range(3):
            array[:] = torch.randn(6, 4).numpy()
            (F.mse_loss(model(buffer), y) / 3).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimiser.step(); optimiser.zero_grad(set_to_none=False); schedule.step()
        """,
        """
        array = torch.zeros(6, 4).numpy(); buffer = torch.from_numpy(array)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)
        """,
    ),
    "scaler": script(
        """
        with torch.autocast("cpu", torch.float16):
            loss = F.mse_loss(model(x), y)
        scaler.scale(loss).backward(); scaler.unscale_(optimiser)
        nn.utils.clip_grad_value_(model.parameters(), 0.05)
        scaler.step(optimiser); scaler.update(); optimiser.zero_grad()
        """,
        'scaler = torch.amp.GradScaler("cpu", init_scale=256)',
    ),
    "fused with a scaler": script(
        """
        scaler.scale(F.mse_loss(model(x), y)).backward()
        scaler.step(optimiser); scaler.update(); optimiser.zero_grad()
        """,
        """
        optimiser = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-3, fused=True)
        scaler = torch.amp.GradScaler("cpu")
        """,
    ),
    "checkpointing": script(
        """
        optimiser.zero_grad()
        hidden = checkpoint(model[1:3], model[0](x), use_reentrant=True)
        F.mse_loss(model[3](hidden) @ Inner()(model[4].weight).T, y).backward()
        optimiser.step()
        """,
        """
        from torch.utils.checkpoint import checkpoint
        class Inner(nn.Module):
            def forward(self, w):
                return checkpoint(lambda w: F.dropout(w.sin()), w, use_reentrant=False)
        """,
    ),
    "adversaries": script(
        """
        fake, is_last = model(x), False
        critic_steps.zero_grad(); (critic(fake.detach()) - critic(y)).mean().backward()
        critic_steps.step()
        is_last = True
        optimiser.zero_grad(); critic(fake).square().mean().backward(); optimiser.step()
        """,
        """
        critic = nn.utils.spectral_norm(nn.Linear(2, 1))
        critic_steps = torch.optim.SGD(critic.parameters(), 0.1, momentum=0.9)
        """,
    ),
    "closure": script(
        """
        def closure():
            optimiser.zero_grad(); loss = F.mse_loss(model(x), y); loss.backward()
            return loss
        optimiser.step(closure)
        """
    ),
    "hooks and a function of its own": script(
        """
        optimiser.zero_grad()
        (F.mse_loss(Flip.apply(model(x)), y) + seen["first"].square().mean()).backward()
        optimiser.step()
        with torch.no_grad():
            model.eval(); total = sum(model(x).sum() for _ in range(3)); model.train()
        """,
        """
        seen = {}
        model[0].register_forward_hook(lambda module, args, result: seen.update(first=result))
        class Flip(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x): return x * 2
            @staticmethod
            def backward(ctx, gradient): return -gradient
        """,
    ),
    "a penalty on the gradient": script(
        """
        x.requires_grad_()
        slope, = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        optimiser.zero_grad(); (slope.norm(dim=1) - 1).square().mean().backward(); optimiser.step()
        """
    ),
    "a loader and a default device": script(
        f"""
        x, y = next(batches)
        {PLAIN}
        """,
        """
        from torch.utils.data import DataLoader, TensorDataset
        torch.set_default_device("cpu")
        batches = iter(DataLoader(TensorDataset(torch.randn(30, 4), torch.randn(30, 2)), 6, True))
        """,
    ),
}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_numbers_stay_and_the_last_step_is_replayed(name, request):
    expected = train_alone(*SCRIPTS[name])
    healthy = watch_training(*SCRIPTS[name])
    assert (healthy.has_finding, healthy.not_checked, len(healthy.checked)) == (False, (), 1)
    np.testing.assert_equal(trained_weights(), expected)

    watched = watch_training(*SCRIPTS[name], when="step == 3 and is_last")
    assert watched.caught, watched.judgement
    assert (watched.caught.variables["step"], watched.captures[0].notes) == (3, ())
    session = opened(watched)
    # As the script had: PyTorch's float16 sums depend on the number of threads.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    session.continue_()
    new = [port.name for port in session.info_graph().outputs if port.name.endswith(".new")]
    ours = {name.removeprefix("model.").removesuffix(".new"): name for name in new}
    assert {"0.weight", "4.weight"} <= ours.keys()
    for weight in ours.keys() & expected.keys():
        np.testing.assert_allclose(session.evaluate(ours[weight]), expected[weight], 1e-5, 1e-6)
