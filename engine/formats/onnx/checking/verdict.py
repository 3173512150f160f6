"""Checks an ONNX model.

onnxruntime itself says whether the model loads, so a model that it takes raises no alarm. Only
after a refusal are the nodes examined, to list all the reasons.
"""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ....errors import GraphdbgError
from ....ir.flaws import Inquiry, Verdict
from ....ir.graph import Model
from ..runners import runtime
from .loading import Loader
from .refusals import Refusals, short_name
from .signatures import Catalogue
from .standard import by_the_standard
from .suspicions import fallbacks_to_cpu, shadowed_functions, suspicions
from .type_walk import TypeWalk


def check(model: Model, inquiry: Inquiry) -> Verdict:
    if not inquiry.provider and find_spec("onnxruntime") is None:
        verdict = by_the_standard(model)
        return verdict._replace(warnings=[*verdict.warnings, *suspicions(model, inquiry)])
    provider = runtime.resolve_provider(inquiry.provider) if inquiry.provider else runtime.CPU
    try:
        with TemporaryDirectory(prefix="graphdbg-") as folder:
            return _ask_runtime(model, inquiry, provider, Loader(model, provider, Path(folder)))
    except OSError as error:
        raise GraphdbgError(f"cannot write a temporary file: {error.strerror}") from None


def _ask_runtime(model: Model, inquiry: Inquiry, provider: str, loader: Loader) -> Verdict:
    runtime.child.start()
    with ThreadPoolExecutor(1) as waiter:  # The child loads while shapes are inferred here.
        loading = waiter.submit(loader.whole)
        try:
            warnings = list(suspicions(model, inquiry))
            warnings += [*shadowed_functions(model, provider), *fallbacks_to_cpu(model, provider)]
            walk = TypeWalk(model, Catalogue(has_runtime=False))
            refusal = loading.result()
        except BaseException:
            runtime.child.close()
            raise
    warnings += walk.tolerated if refusal else walk.tolerated + walk.flaws
    problems = Refusals(model, loader, provider, inquiry).problems(refusal) if refusal else []
    return Verdict(problems, warnings, f"onnxruntime on {short_name(provider)}", not refusal)
