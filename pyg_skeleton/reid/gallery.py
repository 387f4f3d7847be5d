"""A persistent gallery of enrolled individuals."""

import logging
import math
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from pyg_skeleton.datasets import Embeddings
from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.files import PathLike
from pyg_skeleton.reid import open_set
from pyg_skeleton.reid.gallery_store import open_store
from pyg_skeleton.reid.metrics import JUNK_LABEL, normalize_labels
from pyg_skeleton.reid.reidentifier import Reidentifier, Source, load, load_embeddings, open_source
from pyg_skeleton.reid.results import build_result, check_result_paths, write_results
from pyg_skeleton.reid.search import find_topk_indices

log = logging.getLogger(__name__)

Sources = Source | Sequence[PathLike]

_DEFAULT_FALSE_ACCEPT_RATE = 0.01
_MAX_NAME_LENGTH = 200


class Gallery:
    """Named individuals and the embeddings of their images, in one file. Create one with :meth:`open`.

    Every change is atomic, and several processes can use the file at once. Wherever a method takes
    images, it accepts an image, a directory, precomputed embeddings, or a list of such paths.

    Attributes:
        path: The file.
    """

    def __init__(self, path: Path, model: Reidentifier | None) -> None:
        self.path = path
        self._model = model
        self._digest = None if model is None else model.compute_digest()

    @classmethod
    def open(
        cls, path: PathLike, run: PathLike | Reidentifier | None = None, *, create: bool = True
    ) -> Self:
        """Open a gallery. The first :meth:`add` creates its file, and ties it to ``run``.

        Args:
            path: The file, such as ``people.gallery``.
            run: The model that embeds the images. A gallery accepts only the weights that it was
                created with, at any path. Omit it for a gallery of precomputed embeddings, or to
                only list, rename and remove. (default: ``None``)
            create: Whether ``path`` may be a new gallery. (default: ``True``)
        """
        path = Path(path).expanduser()
        if not create and not path.exists():
            raise InputError(f"{path} does not exist")
        gallery = cls(path, run if run is None or isinstance(run, Reidentifier) else load(run))
        with open_store(path) as store:
            if run is not None:
                store.check_model(gallery._digest)
        return gallery

    def add(self, person: str | None, images: Sources) -> int:
        """Enroll images, and return their number without those that the person already has.

        Args:
            person: The name of a new or enrolled person. ``None`` enrolls every image under the
                label of its directory, file name or embedding, except the junk label -1.
            images: The images. Only their embeddings and absolute paths are stored.
        """
        name = None if person is None else _normalize_person(person)
        embeddings = self._embed(images)
        if name is not None:
            names = [name] * len(embeddings)
        elif embeddings.person is None:
            raise InputError("the images have no person labels; pass person (--person)")
        else:
            is_junk = normalize_labels(embeddings.person) == JUNK_LABEL
            embeddings = embeddings.select(np.flatnonzero(~is_junk))
            names = list(map(_normalize_person, np.asarray(embeddings.person).tolist()))
        with open_store(self.path, write=True, create=True) as store:
            return store.insert(replace(embeddings, person=np.array(names)), self._digest)

    def remove(self, person: str) -> int:
        """Erase a person's name, embeddings and paths from the file, and return the image count."""
        with open_store(self.path, write=True, vacuum=True) as store:
            return store.delete(_normalize_person(person))

    def rename(self, person: str, new_name: str) -> None:
        """Change a person's name to one that is not enrolled."""
        with open_store(self.path, write=True) as store:
            store.rename(_normalize_person(person), _normalize_person(new_name))

    def count_images(self) -> dict[str, int]:
        """Return the number of images of each person."""
        with open_store(self.path) as store:
            return store.count_images()

    def read_embeddings(self) -> Embeddings:
        """Return all embeddings in the order of enrollment, for :func:`rank` or :func:`evaluate`."""
        with open_store(self.path) as store:
            return store.read_embeddings()

    def search(
        self,
        images: Sources,
        *,
        top: int = 5,
        false_accept_rate: float | None = None,
        impostors: Sources | None = None,
        threshold: float | None = None,
        out: PathLike | None = None,
        sheet: PathLike | None = None,
    ) -> dict[str, Any]:
        """Identify the person in each image. A person's score is that of their most similar image.

        Args:
            images: The queries.
            top: The number of persons per query. (default: ``5``)
            false_accept_rate: The probability that a search for someone who is not enrolled
                returns a match. The threshold is fitted for it on the current gallery. (default:
                ``0.01``, or no threshold and no decision if the gallery is too small to fit one)
            impostors: Images of persons who are not enrolled, to fit the threshold on.
                (default: the gallery's images, each with its own person withheld)
            threshold: The minimum cosine similarity, instead of a fitted one. (default: ``None``)
            out: A ``.csv`` or ``.json`` file for the results. (default: ``None``)
            sheet: A ``.png`` or ``.jpg`` file for a contact sheet. (default: ``None``)

        Returns:
            The ``threshold``, the ``false_accept_rate``, and ``results`` like those of
            :func:`rank`, with one match per person. Each also has the identified ``person`` or
            ``None``. Without a threshold, ``person`` and ``unknown`` are both ``None``.
        """
        check_positive(top=top)
        if threshold is not None and (false_accept_rate is not None or impostors is not None):
            raise InputError("threshold excludes false_accept_rate and impostors")
        query = self._embed(images)
        impostor_embeddings = None if impostors is None else self._embed(impostors)
        with open_store(self.path) as store:
            for embeddings in filter(None, (query, impostor_embeddings)):
                store.check_model(self._digest, embeddings.x.size(1))
            gallery = store.read_embeddings()
        paths = *_list_sources(images), *_list_sources(impostors), self.path
        check_result_paths(out, sheet, query, gallery, *paths)
        if threshold is None:
            threshold, false_accept_rate = _select_threshold(
                gallery, false_accept_rate, impostor_embeddings
            )
        results = _identify_persons(query, gallery, top, threshold)
        write_results(results, out, sheet)
        return {"threshold": threshold, "false_accept_rate": false_accept_rate, "results": results}

    def _embed(self, images: Sources) -> Embeddings:
        """Return the embeddings of ``images``, with a name for every row."""
        chunks = [self._embed_source(source) for source in _list_sources(images)]
        if len({chunk.x.size(1) for chunk in chunks}) > 1:
            raise InputError("the embeddings have different numbers of channels")
        persons: list[Any] = [chunk.person for chunk in chunks]
        is_labeled = all(person is not None for person in persons)
        return Embeddings.of(
            torch.cat([chunk.x for chunk in chunks]),
            person=np.concatenate(persons) if is_labeled else None,
            name=np.concatenate([np.asarray(chunk.name, str) for chunk in chunks]),
        )

    def _embed_source(self, source: Source) -> Embeddings:
        samples = open_source(source)
        embeddings = load_embeddings(samples, self._model)
        if isinstance(samples, Embeddings):
            names = np.arange(len(samples)) if samples.name is None else samples.name
        else:
            names = np.array([str(Path(name).absolute()) for name in samples.name])
        return replace(embeddings, name=names)


def _list_sources(images: Any) -> Sequence[Any]:
    is_list = isinstance(images, list | tuple) and len(images) > 0
    return images if is_list and isinstance(images[0], str | os.PathLike) else [images]


def _normalize_person(person: object) -> str:
    name = unicodedata.normalize("NFC", str(person)).strip()
    has_controls = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
    if has_controls or not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise InputError(
            f"person must be 1 to {_MAX_NAME_LENGTH} characters without control characters, "
            f"got {name[:_MAX_NAME_LENGTH]!r}"
        )
    return name


def _select_threshold(
    gallery: Embeddings, false_accept_rate: float | None, impostors: Embeddings | None
) -> tuple[float | None, float | None]:
    """Return the threshold and its rate. Only the default rate may be beyond the gallery's size."""
    rate = _DEFAULT_FALSE_ACCEPT_RATE if false_accept_rate is None else false_accept_rate
    if false_accept_rate is None and impostors is None:
        person_count = len(np.unique(np.asarray(gallery.person)))
        if person_count < open_set.count_required_persons(rate):
            log.warning("Listing only candidates: %s", open_set.describe_requirements(rate))
            return None, None
    return open_set.fit_threshold(gallery, rate, impostors), rate


def _identify_persons(
    query: Embeddings, gallery: Embeddings, top: int, threshold: float | None
) -> list[dict[str, Any]]:
    names, inverse = np.unique(np.asarray(gallery.person), return_inverse=True)
    person_ids = torch.from_numpy(inverse)
    rows_by_person = person_ids.argsort(stable=True).split(person_ids.bincount().tolist())
    results = []
    for query_rows, block in open_set.iterate_similarity_blocks(query.x, gallery.x):
        scores = block.new_full((len(block), len(names)), -math.inf)
        scores.scatter_reduce_(1, person_ids.expand_as(block), block, "amax")
        top_persons = find_topk_indices(scores, top).tolist()
        for offset, similarities in enumerate(block):
            candidates = (rows_by_person[person_id] for person_id in top_persons[offset])
            rows = [int(indices[similarities[indices].argmax()]) for indices in candidates]
            rows = [row for row in rows if threshold is None or similarities[row] >= threshold]
            index = query_rows.start + offset
            result = build_result(query, index, gallery, rows, similarities[rows].tolist())
            result["person"] = result["matches"][0]["person"] if rows else None
            if threshold is None:
                result |= {"person": None, "unknown": None}
            results.append(result)
    return results
