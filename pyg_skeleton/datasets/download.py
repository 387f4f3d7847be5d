"""Downloading a benchmark that has a public URL."""

import shutil
import zipfile
from pathlib import Path

from filelock import FileLock

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import get_cache_directory


def download_dataset(name: str, url: str, known_hash: str | None) -> Path:
    """Downloads and extracts the zip archive at ``url`` once, and returns its cache directory."""
    directory = get_cache_directory() / "downloads" / name
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if directory.is_dir():
            return directory
        import pooch

        temporary_directory = directory.with_suffix(".partial")
        extracted = temporary_directory / "files"
        try:
            archive_path = pooch.retrieve(url, known_hash, "archive.zip", temporary_directory)
            with zipfile.ZipFile(archive_path) as archive:
                archive.extractall(extracted)  # This strips ".." from member names.
            return extracted.rename(directory)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"failed to download {name} ({type(error).__name__}); download {url} manually, and "
                f"extract it to {directory} or to a directory that you pass as root (--root)"
            ) from error
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
