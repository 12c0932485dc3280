"""The names that users' programs are written against. `import bnnppl as bp` is enough for each."""

import inspect
from annotationlib import Format
from dataclasses import FrozenInstanceError, fields
from operator import attrgetter

import pytest

import bnnppl as bp
from bnnppl.methods import resolve

CLASSES = {
    "nuts": "NUTS",
    "hmc": "HMC",
    "mclmc": "MCLMC",
    "sgld": "SGLD",
    "sghmc": "SGHMC",
    "cyclical-sgld": "CyclicalSGLD",
    "cyclical-sghmc": "CyclicalSGHMC",
    "mean-field": "MeanField",
    "vogn": "VOGN",
    "ivon": "IVON",
    "noisy-kfac": "NoisyKFAC",
    "fbnn": "FBNN",
    "pbp": "PBP",
    "map": "MAP",
    "ensemble": "DeepEnsemble",
    "mc-dropout": "MCDropout",
    "laplace": "Laplace",
    "swag": "SWAG",
}
ARGUMENTS = {
    "fit": "model x y method seed progress init prior augment dtype checkpoint",
    "prior_predictive": "model x draws",
    "load": "path model",
    "compare": "model x y test methods reference far repeats",
    "compare_models": "models x y method cv",
    "nn.mlp": "hidden activation prior likelihood standardize",
    "nn.lenet": "prior likelihood standardize",
    "nn.resnet": "prior likelihood standardize",
    "MCLMC": "chains warmup draws thin step_size adjusted",
    "FBNN": "prior domain",
    "Guide": "guide",
    "gp.Periodic": "period",
    "gp.RBF": "lengthscale",
    "metrics.calibration_error": "probs y bins",
    "metrics.brier": "probs y",
    "bandits.wheel": "radius",
    "bandits.thompson": "method steps seed",
    "BNNRegressor": "random_state",
    "BNNClassifier": "random_state",
    "Posterior.from_samples": "model samples",
    "Posterior.extend": "draws",
    "Posterior.function": "draw",
    "Prediction.interval": "level noise",
    "Prediction.sample": "seed",
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_call_keeps_its_arguments(name):
    signature = inspect.signature(attrgetter(name)(bp), annotation_format=Format.STRING)
    assert set(ARGUMENTS[name].split()) <= signature.parameters.keys()


@pytest.mark.parametrize("name", CLASSES)
def test_a_name_means_a_frozen_method_with_its_defaults(name):
    method = getattr(bp, CLASSES[name])()
    assert resolve(name) == method
    with pytest.raises(FrozenInstanceError):
        setattr(method, fields(method)[0].name, 1)


@pytest.mark.parametrize("name", [*CLASSES][:12])
def test_samplers_and_variational_methods_have_both_temperatures(name):
    assert (resolve(name).temperature, resolve(name).likelihood_temperature) == (1, 1)


def test_bad_input_is_a_value_error_and_a_fit_that_blows_up_is_not():
    kinds = (bp.ModelError, bp.DataError, bp.InferenceError)
    assert [issubclass(kind, ValueError) for kind in kinds] == [True, True, False]
