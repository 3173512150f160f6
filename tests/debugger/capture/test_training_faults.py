"""Training stops at the step that goes wrong, and `diagnose` names a cause whose cure works."""

import linecache

import numpy as np
import pytest

from support.training import diagnosed, opened, train_alone, trained_weights, watch_training

MODEL = """
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
optimiser = torch.optim.SGD(model.parameters(), 0.01)
"""
LOOP = """
for step in range(30):
    x, y = torch.randn(6, 4), torch.rand(6, 1) + 1
    {batch}
    loss = F.mse_loss(model(x), torch.log(y))
    {update}
"""
UPDATE = "optimiser.zero_grad(); loss.backward(); optimiser.step()"
CLIPPING = UPDATE.replace("; o", "; nn.utils.clip_grad_norm_(model.parameters(), 1); o")
BAD_TARGET = "y[2] *= -1 if step == 20 else 1"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loop(batch="", update=UPDATE):
    return LOOP.format(batch=batch, update=update)


def place(watched):
    return watched.caught.phase, watched.caught.variables["step"]


def blamed_line(finding):
    linecache.checkcache()
    return linecache.getline(finding.source.file, finding.source.line)


def is_finite(weights):
    return all(np.isfinite(weight).all() for weight in weights.values())


@pytest.mark.parametrize(
    "update",
    [
        UPDATE,
        "model.zero_grad(); loss.backward(); [p.data.sub_(p.grad/99) for p in model.parameters()]",
        "loss.backward(); loss.isfinite() and optimiser.step(); optimiser.zero_grad()",
        f"assert not loss.isnan(); {UPDATE}",
        f"if loss.isnan(): break\n    {UPDATE}",
    ],
    ids=["plain", "by hand", "skipping", "asserting", "leaving"],
)
def test_a_bad_target_is_blamed_on_the_op_outside_the_model(update):
    watched = watch_training(MODEL, loop(BAD_TARGET, update))
    assert (watched.caught.kind, place(watched)) == ("nan", ("forward", 20))
    [finding] = diagnosed(watched).findings
    assert (finding.op, "torch.log(y)" in blamed_line(finding)) == ("log", True)


def test_why_leads_from_a_new_weight_through_clipping_to_the_row():
    adam = "optimiser = torch.optim.Adam(model.parameters())"
    batch = "x.numpy()[3, 1] = torch.nan if step == 9 else 0"
    watched = watch_training(MODEL, adam, loop(batch, CLIPPING))
    session = opened(watched)
    session.continue_()
    last = session.why("`2.bias.new`").chain[-1]
    assert (last.node, "[3, 1]" in last.text) == ("x", True), session.why("`2.bias.new`")


def test_values_are_named_after_the_variables_of_the_script():
    update = f"scaled = loss * 3; {UPDATE.replace('loss', 'scaled')}"
    watched = watch_training(
        MODEL, loop("hidden = model[0](x); y = y + hidden.exp().sum()", update), when="step == 2"
    )
    session = opened(watched)
    session.continue_()
    assert session.evaluate("abs(hidden - (x @ `0.weight`.T + `0.bias`)).max()") < 1e-5
    assert session.evaluate("`hidden.grad`").shape == (6, 8)


def test_the_pass_that_spoils_accumulated_gradients_is_named():
    script = """
        for step in range(12):
            x = torch.randn(6, 4) * (step != 5)
            (F.linear(x, model[0].weight).square().sum(1).sqrt().mean() / 4).backward()
            if step % 4 == 3:
                optimiser.step(); optimiser.zero_grad()
        """
    watched = watch_training(MODEL, script)
    assert place(watched) == ("backward", 5)
    assert diagnosed(watched).findings[0].op == "sqrt_backward"


HALF = """
model = nn.Embedding(3, 4).half()
optimiser = torch.optim.Adam(model.parameters(), 1e-3, eps={eps})
for step in range(5):
    optimiser.zero_grad(); model(torch.tensor([0, 1])).sum().backward(); optimiser.step()
"""


def test_an_epsilon_that_is_zero_is_named_and_the_cure_works():
    watched = watch_training(HALF.format(eps=1e-8))
    [finding] = diagnosed(watched).findings
    assert (place(watched), "eps of 1e-08" in finding.message) == (("update", 0), True)
    assert "raise eps to 1e-4" in finding.cure
    assert is_finite(train_alone(HALF.format(eps=1e-4)))


def test_with_no_copy_only_a_bad_update_goes_without_a_graph():
    watched = watch_training(HALF.format(eps=1e-8), copies=False)
    verdict = diagnosed(watched)
    assert (place(watched), verdict.findings[0].kind) == (("update", 0), "nonfinite")
    assert any("--no-copy" in gap for gap in verdict.not_checked)
    assert diagnosed(watch_training(MODEL, loop(BAD_TARGET), copies=False)).findings[0].op == "log"


GROWING = """
model = nn.ModuleDict(dict(body=nn.Linear(4, 8), head=nn.Linear(8, 1)))
groups = [dict(params=model[name].parameters()) for name in ("body", "head")]
optimiser, x = torch.optim.SGD(groups, 0.01), torch.randn(32, 4)
for step in range(300):
    {change}
    loss = (model.head(model.body(x)) - x[:, :1] - torch.randn(32, 1)).square().mean()
    {zero}; loss.backward(); optimiser.step()
"""


def test_growth_is_told_with_its_step_and_module():
    change = "optimiser.param_groups[1]['lr'] = 1.5 if step >= 40 else 0.01"
    watched = watch_training(GROWING.format(change=change, zero="optimiser.zero_grad()"))
    [finding] = diagnosed(watched).findings
    since = int(finding.message.partition("since step ")[2].partition(",")[0])
    assert (finding.kind, finding.module, 38 <= since <= 45) == ("growth", "head", True), finding
    assert "lower the learning rate" in finding.cure
    assert is_finite(train_alone(GROWING.format(change="", zero="optimiser.zero_grad()")))


def test_gradients_that_are_never_cleared_are_the_cure():
    watched = watch_training(GROWING.replace("0.01", "0.2").format(change="", zero="pass"))
    assert "zero_grad" in diagnosed(watched).findings[0].cure
    assert "had not been cleared" in watched.captures[0].notes[-1]
    cured = GROWING.replace("0.01", "0.2").format(change="", zero="optimiser.zero_grad()")
    assert is_finite(train_alone(cured))


@pytest.mark.parametrize("when", ["loss > 100", "grad_norm > limit and step > 3"])
def test_a_spike_is_one_bad_batch(when):
    spike = "limit = 30; x.numpy()[4, 2] *= 1e4 if step == 20 else 1"
    watched = watch_training(MODEL.replace("Tanh", "Identity"), loop(spike, CLIPPING), when=when)
    [finding] = diagnosed(watched).findings
    assert (watched.caught.variables["step"], finding.kind) == (20, "condition")
    assert ("one bad batch" in finding.message, "x[4, 2]" in finding.message) == (True, True)


def test_a_condition_that_cannot_be_evaluated_is_no_all_clear():
    watched = watch_training(MODEL, loop(), when="los > 100")
    assert (watched.has_finding, "'los' is not defined" in watched.not_checked[0]) == (False, True)


SCALED = """
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, growth_interval=3)
for step in range(90):
    with torch.autocast("cpu", torch.float16):
        y = model(torch.randn(6, 4))
    loss = (y.float().square() * (step < {until})).sqrt().mean()
    scaler.scale(loss).backward(); scaler.step(optimiser); scaler.update(); optimiser.zero_grad()
"""


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_may_skip_now_and_then_but_not_for_good(fused):
    model = MODEL.replace("0.01", f"0.01, fused={fused}")
    assert not watch_training(model, SCALED.format(until=90)).has_finding
    watched = watch_training(model, SCALED.format(until=50))
    assert (watched.caught.phase, 50 < place(watched)[1] < 70) == ("backward", True)
    assert "steps in a row" in watched.caught.message
    assert diagnosed(watched).findings[0].op == "sqrt_backward"


@pytest.mark.parametrize(
    ("batch", "update", "phase", "op"),
    [
        ("x = x[:, : 4 - (step == 7)]", UPDATE, "forward", "linear"),
        ("", f"step == 7 and model(x)[:, [3]]; {UPDATE}", "forward", "index"),
        ("", f"h = loss.exp(); step == 7 and h.mul_(2); loss = h; {UPDATE}", "backward", "raise"),
    ],
)
def test_a_step_that_raises_opens_where_it_does(batch, update, phase, op):
    watched = watch_training(MODEL, loop(batch, update))
    finding = diagnosed(watched).findings[0]
    assert (place(watched), finding.kind, finding.op) == ((phase, 7), "error", op)


def test_a_handled_error_stops_it_only_if_asked():
    handling = "try: step == 7 and model(x.T)\n    except RuntimeError: pass"
    watched = watch_training(MODEL, loop(handling))
    assert (watched.has_finding, "handled" in watched.judgement.notes[0].message) == (False, True)
    assert place(watch_training(MODEL, loop(handling), stops_on=["error"])) == ("forward", 7)


def test_an_error_after_training_is_no_step():
    assert not watch_training(MODEL, loop(), "open('missing')").has_finding


def test_a_weight_may_hold_minus_infinity_from_the_start():
    script = """
        model.allowed = nn.Parameter(torch.tensor([0, -torch.inf]))
        optimiser = torch.optim.Adam(model.parameters())
        """
    update = f"loss = loss * model.allowed.softmax(0)[0]; {UPDATE}"
    assert not watch_training(MODEL, script, loop(update=update)).has_finding


def test_the_script_gets_its_own_state_back_for_its_finally_block():
    norm = MODEL.replace("Tanh()", "BatchNorm1d(8)")
    saving = (
        "try:"
        + loop(BAD_TARGET).replace("\n", "\n  ")
        + "\nfinally: torch.save(model.state_dict(), 'last.pt')"
    )
    watch_training(norm, saving)
    import torch

    saved = torch.load("last.pt")
    expected = train_alone(
        norm, loop(update=f"step < 20 and [{UPDATE.replace(';', ',')}]").replace("30", "21")
    )
    for name, value in expected.items():
        np.testing.assert_array_equal(saved[name].double(), value)


def test_with_all_the_script_runs_on_with_the_same_numbers():
    script = MODEL.replace("Tanh()", "Dropout()"), loop()
    expected = train_alone(*script)
    assert place(watch_training(*script, when="step == 4", keeps_all=True)) == ("forward", 4)
    np.testing.assert_equal(trained_weights(), expected)


def test_a_fault_in_the_watcher_does_not_stop_the_training():
    breaking = """
        import sys
        if "graphdbg.debugger.capture.watch.pytorch.steps" in sys.modules:
            sys.modules["graphdbg.debugger.capture.watch.pytorch.norms"].norms_of = None
            sys.modules["graphdbg.debugger.capture.watch.pytorch.tape"].mapped = None
        """
    expected = train_alone(MODEL, loop())
    watched = watch_training(MODEL, breaking, loop())
    np.testing.assert_equal(trained_weights(), expected)
    assert any("failed: TypeError" in gap for gap in watched.not_checked)


def test_what_the_script_has_let_go_of_is_not_kept():
    counting = """
        import gc
        counts, total = [], 0
        def count(): counts.append(sum(type(x).__name__ == "Given" for x in gc.get_objects()))
        """
    update = f"""{UPDATE}; total += loss
    with torch.no_grad(): [model(torch.randn(2, 4)) for _ in range(step)]
    step in (9, 29) and count()"""
    ending = "open('counts', 'w').write(str(counts[1] - counts[0]))"
    watch_training(MODEL, counting, loop(update=update), ending)
    assert open("counts").read() == "0"  # noqa: SIM115


def test_lbfgs_is_watched_through_its_closure():
    script = """
        optimiser = torch.optim.LBFGS(model.parameters(), max_iter=3)
        for step in range(9):
            x = torch.randn(6, 4)
            def closure():
                optimiser.zero_grad()
                loss = (model(x).square() - 99 * (step == 4)).sqrt().mean()
                loss.backward()
                return loss
            optimiser.step(closure)
        """
    watched = watch_training(MODEL, script)
    assert (place(watched), diagnosed(watched).findings[0].op) == (("forward", 4), "sqrt")


def test_gradients_that_grow_near_a_root_of_zero_leave_the_root_to_blame():
    update = f"b = model[2].bias[0]; loss += (b - b.detach() + 0.01**step).sqrt(); {UPDATE}"
    verdict = diagnosed(watch_training(MODEL.replace("0.01", "0"), loop(update=update)))
    assert ([x.op for x in verdict.findings], verdict.notes[0].kind) == (
        ["sqrt_backward"],
        "growth",
    )
