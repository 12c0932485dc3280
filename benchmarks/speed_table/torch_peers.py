"""Pyro, posteriors, laplace-torch and plain torch loops. Chains and members have a process each."""

import multiprocessing
from functools import partial

import numpy as np
import torch
import torch._dynamo  # or the first optimiser would import it on the clock
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.speed_table.design import GUIDE_RANK, summary

_THREADED = 20_000  # weights, from which a second thread helps
# bnnppl's defaults.
_DROPOUT, _SNAPSHOTS, _THIN, _RANK = 0.05, 100, 50, 20


def by_torch(job):
    member = {"mc-dropout": _dropout, "swag": _swag}.get(job.method, _mode)
    return _in_processes(member, job, job.settings.get("members", 1))


def by_torch_in_turn(job):
    members = (_seeded(_mode, job, 1, seed) for seed in range(job.settings["members"]))
    return summary(*map(np.concatenate, zip(*members, strict=True)))


def by_pyro(job):
    """Without Pyro's JIT, which needs the `torch.jit.trace` that torch 2.16 removed."""
    import pyro

    pyro.enable_validation(False)
    return _in_processes(_pyro_chain if job.method in ("nuts", "hmc") else _svi, job, job.settings.get("chains", 1))


def by_posteriors(job):
    return _in_processes(_langevin, job, job.settings["chains"])


def by_laplace(job):
    _set_threads(job, 1)
    fitted = laplace_of(job.network, job.data, *trained(job))
    found = [fitted(rows) for rows in torch.as_tensor(job.data.x_test).split(100)]
    if not job.network.is_regression:
        return torch.cat(found).numpy()
    mean, variance = (torch.cat(parts).ravel() for parts in zip(*found, strict=True))
    return np.column_stack([mean, (variance + fitted.sigma_noise**2).sqrt()])


def laplace_of(network, data, module, noise):
    from laplace import Laplace

    kind, y = ("regression", data.y[:, None]) if network.is_regression else ("classification", data.y)
    precisions = torch.tensor([scale**-2 for _, scale in network.priors.values()])
    fitted = Laplace(module, kind, "all", "kron", prior_precision=precisions, sigma_noise=noise)
    rows = torch.utils.data.TensorDataset(torch.as_tensor(data.x), torch.as_tensor(y))
    fitted.fit(torch.utils.data.DataLoader(rows, batch_size=1000))
    return fitted


def trained(job, dropout=0.0):
    """A module and its noise, by fused Adam on the log posterior under a cosine schedule."""
    network, steps = job.network, job.settings["steps"]
    module, learns_noise = network.in_torch(dropout), network.is_regression and not network.noise
    log_noise = torch.tensor(np.log(network.noise or 1.0), dtype=torch.float32, requires_grad=learns_noise)
    groups = _with_priors(job, module) + [{"params": [log_noise]}] * learns_noise
    optimizer = torch.optim.Adam(groups, job.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in _descent(job, module, log_noise, optimizer, steps):
        schedule.step()
    return module, float(log_noise.detach().exp())


def _with_priors(job, module):
    pairs = zip(module.parameters(), job.network.priors.values(), strict=True)
    return [{"params": [p], "weight_decay": scale**-2 / len(job.data.x)} for p, (_, scale) in pairs]


def _descent(job, module, log_noise, optimizer, steps):
    for step, (x, y) in enumerate(_batches(job, steps), 1):
        optimizer.zero_grad()
        _misfit(module(x), y, log_noise).backward()
        optimizer.step()
        yield step


def _batches(job, steps):
    x, y = torch.as_tensor(job.data.x), torch.as_tensor(job.data.y)
    return ((x[rows], y[rows]) for rows in torch.randint(len(x), (steps, job.settings["batch_size"])))


def _misfit(outputs, y, log_noise):
    if outputs.shape[1] > 1:
        return functional.cross_entropy(outputs, y)
    return 0.5 * functional.mse_loss(outputs[:, 0], y) * torch.exp(-2 * log_noise) + log_noise


@torch.no_grad()
def _tested(job, module):
    return module(torch.as_tensor(job.data.x_test))


def _mode(job):
    module, noise = trained(job)
    return [_tested(job, module)], [noise]


def _dropout(job):
    module, noise = trained(job, _DROPOUT)
    return [_tested(job, module) for _ in range(job.settings["draws"])], [noise]


def _swag(job):
    (module, noise), snapshots, outputs = trained(job), [], []
    optimizer = torch.optim.SGD(_with_priors(job, module), 0.03 * noise**2, fused=True)
    for step in _descent(job, module, torch.tensor(noise).log(), optimizer, _SNAPSHOTS * _THIN):
        snapshots += [parameters_to_vector(module.parameters()).detach()] if step % _THIN == 0 else []
    scale, mean = torch.std_mean(snapshots := torch.stack(snapshots), 0)
    deviations = (snapshots[-_RANK:] - mean) / (_RANK - 1) ** 0.5
    for _ in range(job.settings["draws"]):
        drawn = mean + (scale * torch.randn_like(mean) + torch.randn(_RANK) @ deviations) / 2**0.5
        vector_to_parameters(drawn, module.parameters())
        outputs.append(_tested(job, module))
    return outputs, [noise]


def _langevin(job):
    from posteriors.sgmcmc import sghmc, sgld

    (sizes, kept), priors, draws = job.langevin_steps(), job.network.priors, []
    counts = [int(np.prod(shape)) for shape, _ in priors.values()]
    scales = torch.cat([*(torch.full(*prior).ravel() for prior in priors.values()), torch.ones(1)])

    def sites(vector):  # one vector, which ends in the noise's logarithm, is the fastest form
        parts = zip(priors.items(), vector[:-1].split(counts), strict=True)
        return {name: part.view(shape) for (name, (shape, _)), part in parts}

    def log_posterior(vector, batch):
        misfit = _misfit(job.network.outputs(sites(vector), batch[0], functional), batch[1], vector[-1])
        return -len(job.data.x) * misfit - 0.5 * (vector / scales).square().sum(), torch.empty(0)

    start = scales * functional.pad(torch.randn(sum(counts)), (0, 1))
    if job.method.endswith("sghmc"):
        transform = sghmc.build(log_posterior, lambda step: sizes[step], alpha=0.1 / sizes[0], momenta=0.0)
    else:
        transform = sgld.build(log_posterior, lambda step: sizes[step] ** 2)
    state, kept = transform.init(start), set(kept)
    for step, batch in enumerate(_batches(job, len(sizes))):
        state, _ = transform.update(state, batch, inplace=True)
        draws += [state.params.clone()] if step in kept else []
    return _of_draws(job, [sites(vector) | {"noise": vector[-1].exp()} for vector in draws])


def _pyro_chain(job):
    from pyro import infer

    settings = job.settings
    if job.method == "nuts":
        kernel = infer.NUTS(job.network.in_pyro, max_tree_depth=settings["max_tree_depth"])
    else:
        kernel = infer.HMC(job.network.in_pyro)
        infer.HMC.num_steps = settings["max_leapfrog_steps"]  # its argument would follow the adapted step size
    mcmc = infer.MCMC(kernel, settings["draws"], settings["warmup"], disable_progbar=True)
    mcmc.run(torch.as_tensor(job.data.x), torch.as_tensor(job.data.y))
    samples = mcmc.get_samples()
    return _of_draws(job, [{name: values[i] for name, values in samples.items()} for i in range(settings["draws"])])


def _svi(job):
    import pyro
    from pyro.infer import autoguide

    class ScaledLikelihood(pyro.poutine.messenger.Messenger):
        def _pyro_sample(self, site):
            if site["name"] == "y":
                site["scale"] = len(job.data.x) / job.settings["batch_size"]

    model, steps = ScaledLikelihood()(job.network.in_pyro), job.settings["steps"]
    low_rank = partial(autoguide.AutoLowRankMultivariateNormal, rank=GUIDE_RANK)
    kind = low_rank if job.method == "guide" else autoguide.AutoNormal
    guide = kind(model, init_loc_fn=autoguide.init_to_median, init_scale=0.01)
    loss = pyro.infer.Trace_ELBO()
    guide(*next(_batches(job, 1)))
    optimizer = torch.optim.Adam(guide.parameters(), job.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in _batches(job, steps):
        optimizer.zero_grad()
        loss.differentiable_loss(model, guide, *batch).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return _of_draws(job, [guide() for _ in range(job.settings["draws"])])


def _of_draws(job, draws):
    outputs = [_tested(job, partial(job.network.outputs, draw, library=functional)) for draw in draws]
    return outputs, [float(draw.get("noise", 1)) for draw in draws]


def _in_processes(member, job, count):
    """The summary of the outputs and noise levels that `member(job)` gives for each of `count` seeds."""
    run = partial(_seeded, member, job, count)
    if count == 1:
        return summary(*run(0))
    with multiprocessing.get_context("fork").Pool(count) as pool:
        return summary(*map(np.concatenate, zip(*pool.map(run, range(count)), strict=True)))


def _seeded(member, job, processes, seed):
    _set_threads(job, processes)
    torch.manual_seed(seed)
    torch.distributions.Distribution.set_default_validate_args(False)
    return tuple(map(np.stack, member(job)))


def _set_threads(job, processes):
    if processes > 1 or job.network.size < _THREADED:
        torch.set_num_threads(1)
