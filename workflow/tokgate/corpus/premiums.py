"""How many bytes a language takes to say what the anchor says in one."""

from tokgate.text.parallel import Sentences


def byte_premiums(dev: Sentences) -> dict[str, float]:
    sizes = {language: sum(len(text.encode()) for text in texts) for language, texts in dev.items()}
    anchor = next(iter(sizes.values()))
    return {language: size / anchor for language, size in sizes.items()}
