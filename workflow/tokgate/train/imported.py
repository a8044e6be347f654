"""The `import` flavor: somebody else's tokenizer, copied as it is."""

from tokgate.config.tokenizers import Import
from tokgate.tokenizer.loading import load
from tokgate.tokenizer.stored import RECORD_FILES


def import_tokenizer(settings: Import) -> dict[str, bytes]:
    tokenizer = load(settings.path)
    files = {
        name: data for name, data in tokenizer.stored.files.items() if name not in RECORD_FILES
    }
    return files | tokenizer.describing_files(
        flavor="import",
        settings=settings.model_dump(mode="json"),
        revision=tokenizer.stored.revision,
        sha256=tokenizer.fingerprint,
    )
