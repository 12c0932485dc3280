"""From a posterior to a file."""

import warnings
from typing import Any

import jax
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.nn import Network
from bnnppl.posterior import Posterior
from bnnppl.posterior.saved import digest_of
from bnnppl.program.graph import ROWS
from bnnppl.program.rows import count
from bnnppl.storage.codec import Unstorable, encode, is_plain
from bnnppl.storage.container import Location, Writer, check_destination
from bnnppl.storage.draws import stored_draws
from bnnppl.storage.loading import with_model
from bnnppl.storage.methods import described
from bnnppl.storage.models import settled_by_data, structure_of
from bnnppl.storage.probe import made_up_inputs, take_probe


def save(posterior: Posterior, path: Location, *, overwrite: bool = False) -> None:
    """See `Posterior.save`."""
    check_destination(path, overwrite)
    draws, samples = stored_draws(posterior)
    stats = {name: np.asarray(values) for name, values in posterior.stats.items()}
    stats = {name: values for name, values in stats.items() if values.dtype.kind in "biuf"}
    method = posterior.method and described(posterior.method)
    sections: dict[str, Any] = {
        "network": posterior.model if isinstance(posterior.model, Network) and is_plain(posterior.model) else None,
        "draws": draws,
        "columns": posterior.columns and tuple(c if is_plain(c) else str(c) for c in posterior.columns),
        "table": posterior.table,
        "method": method,
        "is_mcmc": posterior.is_mcmc,
        "diagnosis": posterior.diagnose(),
        "findings": posterior.findings,
        "stats": stats,
        "objective": posterior.objective,
        "seconds": posterior.seconds,
        "path": posterior.path,
        "notes": posterior.notes,
        "other_target": posterior.other_target,
        "interrupted": posterior.interrupted,
        "data_digest": posterior.data_fingerprint,
        **_about_model(posterior),
    }
    writer = Writer()
    writer.add_group("posterior", samples)
    writer.add_group("sample_stats", {name: a for name, a in stats.items() if a.shape[:2] == posterior.shape})
    if posterior.traced is not None:
        _warn_if_it_needs_rows(posterior, sections)
        if not (samples or posterior.traced.model.coupling):  # so that ArviZ has something to show
            writer.add_group("predictions", {"function": posterior.predict(sections["probe"].inputs).draws})
    header = {}
    for name, value in sections.items():
        try:
            header[name] = encode(value, writer)
        except Unstorable as error:
            raise ModelError(f"The fit cannot be saved: a file holds no {error}, as found in its {name}.") from None
    writer.write(path, header, method["text"] if method else "given samples")


def _about_model(posterior: Posterior) -> dict[str, Any]:
    """Nothing, for draws made elsewhere whose inputs were never given."""
    traced, saved, x = posterior.traced, posterior.saved, posterior.x
    if traced is None:
        return {}
    if saved is not None:
        inputs, rows, digest = saved.examples, saved.rows, saved.inputs_digest
    else:
        inputs, rows, digest = made_up_inputs(x), count(x), digest_of(x)
    return {
        "structure": structure_of(traced, rows),
        "settled": settled_by_data(posterior.model, traced.function),
        "probe": take_probe(posterior, inputs, rows),
        "batch_statistics": posterior.batch_statistics,
        "prior": traced.prior,
        "inputs_digest": digest,
    }


def _warn_if_it_needs_rows(posterior: Posterior, sections: dict[str, Any]) -> None:
    """A model that may take a shape or a bound from its inputs is tried without them now, while they are at hand."""
    assert posterior.traced is not None
    model = posterior.traced.model
    if not (model.coupling or model.prior.sources(jax.tree.leaves(model.prior.outputs["values"])) & ROWS):
        return
    try:
        with_model(posterior, sections, None)
    except ModelError:
        warnings.warn(
            "The model takes a shape or a bound from the fitted rows, which the file does not hold. Keep them, and "
            "load it with `load(path, model, x=x)`.",
            stacklevel=4,
        )
