"""Re-identification models: a backbone, and heads that refine a probe's scores through its gallery."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Identity, Linear, Module
from torch.nn.functional import normalize

from pyg_skeleton.data import ProbeGalleryData, split_probes
from pyg_skeleton.errors import check_positive
from pyg_skeleton.nn import ChannelLinear, ChannelNorm, PairScore, RandomWalk, SGGNNConv


class PairLogits(NamedTuple):
    """Same-person ``logits [..., variants]`` of image pairs, and their targets ``same [...]``."""

    logits: Tensor
    same: Tensor


class Embedder(Module):
    """The re-identification baseline: a backbone, a batch norm and an identity classifier.

    Args:
        channels: The size of an embedding.
        backbone: Any module that maps images to ``[N, channels]``. Without one, the model's inputs
            are precomputed embeddings. (default: ``None``)
        num_identities: The number of classes of the identity classifier, which only training uses;
            0 for no classifier. (default: ``0``)
    """

    def __init__(
        self, channels: int, backbone: Module | None = None, num_identities: int = 0
    ) -> None:
        super().__init__()
        self.channels = channels
        self.backbone = backbone
        self.neck = Identity() if backbone is None else ChannelNorm(channels)
        self.classifier = Linear(channels, num_identities, bias=False) if num_identities else None

    def embed(self, inputs: Tensor) -> Tensor:
        """Return ``[N, channels]`` embeddings of images, or ``inputs`` if there is no backbone."""
        return inputs if self.backbone is None else self.neck(self.backbone(inputs).float())


class PairModel(Embedder):
    """The base class of both heads. A subclass implements :meth:`refine`.

    Attributes:
        top_k: The number of a probe's nearest gallery images that are refined at test time.
        gated_top_k: The same number for gated re-ranking.
    """

    # Whether training also refines only the top_k, and supervises the unrefined scores too.
    _trains_on_shortlist = False

    def __init__(
        self,
        channels: int,
        backbone: Module | None,
        num_identities: int,
        pair: PairScore,
        top_k: int,
    ) -> None:
        super().__init__(channels, backbone, num_identities)
        check_positive(top_k=top_k)
        self.pair = pair
        self.top_k = top_k
        self.gated_top_k = top_k

    def refine(
        self, d: Tensor, edge_index: Tensor | None, scores: Tensor, batch: Tensor | None
    ) -> Tensor:
        """Map pair features and gallery-gallery ``scores [..., groups]`` to logits ``[..., variants]``."""
        raise NotImplementedError

    def forward(self, data: ProbeGalleryData) -> Tensor:
        """Return a same-person logit per node. Edge scores are computed from ``data.embedding``."""
        source, target = data.edge_index
        edge_squares = (data.embedding[source] - data.embedding[target]).square()
        # One call, so that nodes and edges are normalized with the same batch statistics.
        features = self.pair.features(torch.cat([data.x, edge_squares]))
        d, edge_features = features.split([data.x.size(0), source.size(0)])
        return self.refine(d, data.edge_index, self.pair(edge_features), data.batch).mean(dim=-1)

    def rescore(self, probe: Tensor, gallery: Tensor) -> Tensor:
        """Return eval-mode logits ``[B, K]`` of unit-length ``probe [B, C]`` and ``gallery [B, K, C]``."""
        d = self.pair.features((gallery - probe[:, None]).square())
        return self.refine(d, None, self.pair.among(gallery), None).mean(dim=-1)

    def score_batch(self, embeddings: Tensor, person: Tensor) -> dict[str, PairLogits]:
        """Return the logits and targets of each pair loss on an identity-balanced batch.

        Each person's first image is a probe, and all other images are the gallery of every probe.
        """
        probes, gallery = split_probes(person)
        x = normalize(embeddings, dim=-1)
        d = self.pair.features((x[:, None] - x[gallery]).square())  # [images, gallery, C]
        logits = self.pair(d)
        same = person[:, None] == person[gallery]
        gallery_logits = logits[gallery]
        if not self._trains_on_shortlist:
            refined = self.refine(d[probes], None, gallery_logits[None], None)
            return {"refined": PairLogits(refined, same[probes])}

        shortlist = (x[probes] @ x[gallery].T).topk(min(self.top_k, len(gallery))).indices
        nodes = probes[:, None], shortlist
        edge_scores = gallery_logits[shortlist[..., None], shortlist[:, None]]
        refined = self.refine(d[nodes], None, edge_scores, None)
        off_diagonal = gallery[:, None] != gallery
        return {
            "refined": PairLogits(refined, same[nodes]),
            "probe_gallery": PairLogits(logits[probes], same[probes]),
            "gallery_gallery": PairLogits(
                gallery_logits[off_diagonal], same[gallery][off_diagonal]
            ),
        }

    @torch.no_grad()
    def calibrate(self, embeddings: Tensor, person: Tensor) -> None:
        """Initialize a new head on one batch, so that training starts from the cosine ranking.

        Every batch norm of the head is set to the identity function on this batch, and the logits
        are shifted so that 0 is midway between the mean positive and the mean negative pair.
        """
        head_modules = [
            module
            for child in self.children()
            if child not in (self.backbone, self.neck)
            for module in child.modules()
        ]
        norms = [module for module in head_modules if isinstance(module, ChannelNorm)]
        hooks = [norm.register_forward_pre_hook(_initialize_as_identity) for norm in norms]
        logits, same = self.score_batch(embeddings, person)["refined"]
        for hook in hooks:
            hook.remove()
        class_means = torch.stack([logits[same].mean(), logits[~same].mean()])
        self.pair.bias.sub_(class_means.nanmean())


def _initialize_as_identity(norm: ChannelNorm, inputs: tuple[Tensor]) -> None:
    variance, mean = torch.var_mean(inputs[0].flatten(0, -2), dim=0, correction=0)
    state = {
        "weight": (variance + norm.eps).sqrt(),
        "bias": mean,
        "running_mean": mean,
        "running_var": variance,
    }
    norm.load_state_dict(state, strict=False)


class SGGNN(PairModel):
    """The model of `"Person Re-identification with Deep Similarity-Guided Graph Neural Network"
    <https://arxiv.org/abs/1807.09975>`_ (Shen et al., ECCV 2018).

    At initialization, messages equal features, and scores are ``temperature`` times the cosine.

    Args:
        channels: The size of an embedding.
        backbone: A module that maps images to embeddings, if there is one. (default: ``None``)
        num_identities: The number of classes of the identity classifier. (default: ``0``)
        alpha: The weight of the messages in :class:`~pyg_skeleton.nn.SGGNNConv`. (default: ``0.9``)
        num_rounds: The number of message passing rounds. (default: ``1``)
        top_k: The number of a probe's nearest gallery images that are refined. (default: ``100``)
        temperature: The initial scale from cosine similarity to logit. (default: ``20.0``)

    Shapes:
        - **input:** a :class:`~pyg_skeleton.data.ProbeGalleryData`, or a batch of them
        - **output:** same-person logits ``[pairs]``
    """

    _trains_on_shortlist = True

    def __init__(
        self,
        channels: int,
        backbone: Module | None = None,
        num_identities: int = 0,
        *,
        alpha: float = 0.9,
        num_rounds: int = 1,
        top_k: int = 100,
        temperature: float = 20.0,
    ) -> None:
        pair = PairScore(channels, 1, temperature)
        super().__init__(channels, backbone, num_identities, pair, top_k)
        self.conv = SGGNNConv(channels, alpha, num_rounds)
        identity = {"weight": torch.eye(channels)[:, None], "bias": torch.zeros(channels)}
        for layer in self.conv.mlp:
            if isinstance(layer, ChannelLinear):
                layer.load_state_dict(identity)

    def refine(
        self, d: Tensor, edge_index: Tensor | None, scores: Tensor, batch: Tensor | None
    ) -> Tensor:
        return self.pair(self.conv(d, edge_index, scores[..., 0]))


class GroupShuffleWalk(PairModel):
    """The model of `"Deep Group-shuffling Random Walk for Person Re-identification"
    <https://arxiv.org/abs/1807.11178>`_ (Shen et al., CVPR 2018).

    Each group of channels has its own scores, and every group's probe scores are propagated with
    every group's transition matrix. Untrained and with one group, the scores are ``temperature``
    times the cosine.

    Args:
        channels: The size of an embedding.
        backbone: A module that maps images to embeddings, if there is one. (default: ``None``)
        num_identities: The number of classes of the identity classifier. (default: ``0``)
        groups: The number of channel groups. (default: ``2``)
        alpha: The weight of the neighbors in :class:`~pyg_skeleton.nn.RandomWalk`.
            (default: ``0.95``)
        steps: The number of steps, or ``None`` for the closed-form limit. (default: ``None``)
        top_k: The number of a probe's nearest gallery images that are refined. (default: the
            paper's 75, and 100 for gated re-ranking)
        temperature: The initial scale from cosine similarity to logit. (default: ``20.0``)

    Shapes:
        - **input:** a :class:`~pyg_skeleton.data.ProbeGalleryData`, or a batch of them
        - **output:** same-person logits ``[pairs]``
    """

    def __init__(
        self,
        channels: int,
        backbone: Module | None = None,
        num_identities: int = 0,
        *,
        groups: int = 2,
        alpha: float = 0.95,
        steps: int | None = None,
        top_k: int | None = None,
        temperature: float = 20.0,
    ) -> None:
        pair = PairScore(channels, groups, temperature)
        super().__init__(channels, backbone, num_identities, pair, 75 if top_k is None else top_k)
        self.gated_top_k = top_k or 100
        self.walk = RandomWalk(alpha, steps)

    def refine(
        self, d: Tensor, edge_index: Tensor | None, scores: Tensor, batch: Tensor | None
    ) -> Tensor:
        y = self.pair(d)
        walks = [
            self.walk(y, edge_index, group_scores, batch) for group_scores in scores.unbind(-1)
        ]
        return torch.cat(walks, dim=-1)
