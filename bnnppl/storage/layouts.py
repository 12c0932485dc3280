"""The classes that a file may hold, and the names under which it holds them.

These names are the file format. When an attribute is renamed, its stored name stays. A field may be added only with a
default that keeps older files' meaning. Any other change needs a new `container.FORMAT`, and code to read the old one.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from inspect import isabstract
from types import ModuleType
from typing import Any, get_args, get_type_hints

from bnnppl import nn, priors
from bnnppl.methods.trained.blocks import DenseBlock, DiagonalBlock, KroneckerBlock
from bnnppl.methods.trained.linearised import LinearisedDraws
from bnnppl.methods.trained.swag import SwagDraws
from bnnppl.methods.variational.matrix_normal import MatrixNormalDraws
from bnnppl.posterior import Diagnosis, Findings, GaussianDraws, MomentDraws, SiteDraws
from bnnppl.program import Numerics, Scaling
from bnnppl.program.scaling import Affine
from bnnppl.program.sequential import Correlated, GaussianPrior
from bnnppl.storage.records import Dropout, Probe, Structure


@dataclass(frozen=True)
class Layout:
    name: str
    build: Callable[..., Any]
    fields: Mapping[str, str]  # {stored name: attribute}


def _layout(name: str, cls: type, alike: str, **renamed: str) -> Layout:
    return Layout(name, cls, {**{field: field for field in alike.split()}, **renamed})


_INTERNAL = (
    _layout("sites", SiteDraws, "draws params"),
    _layout("gaussian", GaussianDraws, "loc scale params", seeds="draws"),
    _layout("matrix-normal", MatrixNormalDraws, "loc scale params indices input_roots output_roots", seeds="draws"),
    _layout("low-rank-mixture", SwagDraws, "mean scale deviations", seeds="draws"),
    _layout("dropout", Dropout, "seeds vector rate layers"),
    _layout("moments", MomentDraws, "means variances point params", seeds="draws"),
    _layout("linearised", LinearisedDraws, "mode blocks noise_factor sites", seeds="draws"),
    _layout("diagonal-block", DiagonalBlock, "index scale"),
    _layout("dense-block", DenseBlock, "index root"),
    _layout("kronecker-block", KroneckerBlock, "index left right scale units"),
    _layout("gaussian-prior", GaussianPrior, "loc scale blocks correlated kept"),
    _layout("correlated-block", Correlated, "index units left_inverse right_inverse scale log_determinant"),
    _layout("scaling", Scaling, "inputs target in_model"),
    _layout("affine", Affine, "shift scale"),
    _layout("numerics", Numerics, "dtype exact_products"),
    _layout("structure", Structure, "numerics scaling rows target_shape target_dtype coupling sites params"),
    _layout("probe", Probe, "inputs outputs on_cpu noise centre_outputs"),
    _layout("findings", Findings, "checks faults warnings hints"),
    _layout("diagnosis", Diagnosis, "status problems checks max_rhat min_ess rhat ess tail_ess worst"),
)


def layout_named(name: str) -> Layout | None:
    return layouts(name.startswith("tables.")).get(name)


def layout_of(cls: type) -> Layout | None:
    """A subclass has none: it may compute something else."""
    known = layouts(cls.__module__.startswith("bnnppl.tables"))
    return next((layout for layout in known.values() if layout.build is cls), None)


@cache
def layouts(with_tables: bool) -> dict[str, Layout]:
    """Networks, priors and tables are stored under their own names and fields. Tables import pandas, which is slow."""
    found = [*_INTERNAL, *_by_fields("nn", _exported(nn)), *_by_fields("priors", _exported(priors))]
    if with_tables:
        from bnnppl.tables.schema import Schema

        found += _by_fields("tables", _held_by(Schema))
    return {layout.name: layout for layout in found}


def _by_fields(package: str, classes: Iterable[type]) -> list[Layout]:
    return [
        Layout(f"{package}.{cls.__name__}", cls, {field.name: field.name for field in fields(cls) if field.init})
        for cls in classes
    ]


def _exported(module: ModuleType) -> set[type]:
    values = (getattr(module, name) for name in module.__all__)
    return {value for value in values if isinstance(value, type) and is_dataclass(value) and not isabstract(value)}


def _held_by(hint: Any) -> set[type]:
    """The dataclasses that a value of this type is or can hold."""
    if isinstance(hint, type) and is_dataclass(hint):
        return {hint}.union(*map(_held_by, get_type_hints(hint).values()))
    return set().union(*map(_held_by, get_args(hint)))
