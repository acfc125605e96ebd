"""Files from the Hugging Face hub. Each is downloaded once, and then read with no network call."""

from pathlib import Path

from sentinode.errors import UnavailableError, UsageError
from sentinode.settings import Setting


def hub_file(repository: str, *names: str) -> Path:
    """The first of the files `names` that `repository` has. It may end in `@revision`."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, revision = repository.partition("@")
    try:
        for name in names:
            cached = try_to_load_from_cache(repository, name, revision=revision or None)
            if isinstance(cached, str):
                return Path(cached)
        for name in names[:-1]:
            try:
                return Path(hf_hub_download(repository, name, revision=revision or None))
            except errors.EntryNotFoundError:
                continue
        return Path(hf_hub_download(repository, names[-1], revision=revision or None))
    except errors.HFValidationError:
        raise UsageError(f"{repository!r} is not the name of a repository on the hub, such as owner/model.") from None
    except errors.GatedRepoError:
        raise UnavailableError(
            f"{repository} is gated. Accept its terms on its page of the hub, and log in with `hf auth login`."
        ) from None
    except (OSError, RuntimeError, errors.EntryNotFoundError) as error:
        raise UnavailableError(
            f"{names[0]} of {repository} could not be downloaded ({type(error).__name__}). "
            f"Check the name, or fetch the weights elsewhere and pass their file as {Setting('weights')}."
        ) from None
