"""From a file to a posterior."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax

from bnnppl.errors import DataError, ModelError
from bnnppl.nn import Network
from bnnppl.posterior import Diagnosis, Posterior
from bnnppl.posterior.saved import Saved, digest_of
from bnnppl.program.blame import require_callable
from bnnppl.program.model import first_line
from bnnppl.program.rows import Inputs, as_inputs
from bnnppl.storage.codec import decode
from bnnppl.storage.container import Location, Reader, opened
from bnnppl.storage.draws import is_distribution, restored_draws
from bnnppl.storage.methods import restored_method
from bnnppl.storage.models import check_order, retrace, with_settled
from bnnppl.storage.probe import check_probe

if TYPE_CHECKING:
    from bnnppl.tables.schema import Schema


def load(path: Location, model: Callable[..., Any] | None = None, *, x: Any = None) -> Posterior:
    """The fit that `Posterior.save` wrote to `path`. Nothing in the file is run.

    Args:
        model: The one that was fitted, which is checked against the file. It may be left out for a `bnnppl.nn` network
            made of built-in activations and priors.
        x: The fitted inputs. Only a model that takes a shape or a bound from their values needs them.
    """
    with opened(path) as reader:
        sections = {name: decode(stored, reader) for name, stored in reader.header.items()}
        posterior = Posterior(
            _model(model, sections, reader),
            sections["draws"],
            None,
            data_fingerprint=sections["data_digest"],
            method=sections["method"] and restored_method(sections["method"]),
            **{name: sections[name] for name in ("is_mcmc", "stats", "objective", "findings", "seconds", "path")},
            **{name: sections[name] for name in ("columns", "table", "notes", "other_target", "interrupted")},
        )
        if "structure" not in sections:
            return posterior
        if x is not None:
            x = as_inputs(posterior.arranged(x))
            if digest_of(x) != sections["inputs_digest"]:
                raise DataError(f"x is not the rows to which {reader.name} was fitted.")
        try:
            return with_model(posterior, sections, x)
        except DataError, MemoryError, Warning:
            raise
        except Exception as error:  # the file has passed its checksums
            cause = error if isinstance(error, ModelError) else f"{first_line(error)}."
            hint = " If it takes a shape or a bound from its inputs' values, pass the fitted ones as x=."
            if x is not None or isinstance(posterior.model, Network):
                hint = ""
            if model is not None and isinstance(sections["network"], Network):
                hint = " The file holds its own network, so leave the model out."
            raise ModelError(f"The model does not match {reader.name}. {cause}{hint}") from error


def read_diagnosis(path: Location) -> Diagnosis:
    """What `diagnose()` gave when the fit was saved. This needs no model, and reads no draws."""
    with opened(path) as reader:
        return decode(reader.header["diagnosis"], reader)


def read_schema(path: Location) -> Schema | None:
    """The saved fit's `table`, or None if it was fitted to arrays. This needs no model, and reads no draws."""
    with opened(path) as reader:
        return decode(reader.header["table"], reader)


def with_model(posterior: Posterior, sections: dict[str, Any], x: Inputs | None) -> Posterior:
    """`posterior` with its model traced anew, and with the draws in `sections`. Refuses a model that differs."""
    structure, probe = sections["structure"], sections["probe"]
    traced = retrace(with_settled(posterior.model, sections["settled"]), structure, probe.inputs, x)
    predictor = restored_draws(sections["draws"], traced.model)
    if is_distribution(predictor):
        check_order(traced.model, structure)
    saved = Saved(
        predictor,
        sections["diagnosis"],
        sections["batch_statistics"],
        probe.inputs,
        structure.rows,
        sections["inputs_digest"],
    )
    traced = replace(traced, prior=sections["prior"])
    posterior = replace(posterior, predictor=predictor, traced=traced, x=x, saved=saved)
    check_probe(posterior, probe, structure.rows)
    return posterior


def _model(given: Any, sections: dict[str, Any], reader: Reader) -> Callable[..., Any]:
    network, structure = sections["network"], sections.get("structure")
    if structure is not None and sum(map(math.prod, structure.sites.values())) > reader.size:
        raise DataError(f"{reader.name} declares more weights than its {reader.size:,} bytes can hold.")
    if given is not None:
        require_callable(given)
        return given
    if not isinstance(network, Network):
        raise ModelError(
            f"{reader.name} was fitted with a model, activation or prior of your own, and holds no code. Pass the "
            "model too: `load(path, model)`, or --model on the command line."
        )
    sites = jax.tree.leaves(sections["draws"].draws) if structure is None else structure.sites
    if with_settled(network, sections.get("settled", {})).depth > len(sites):  # type: ignore[attr-defined]
        raise DataError(f"{reader.name} declares more layers than it holds weights for.")
    return network
