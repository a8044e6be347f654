"""What the parity-aware flavors require of their input."""

from collections.abc import Collection

from tokgate.errors import TokgateError, some
from tokgate.flavors.flavor import Context, LanguagesIn


def require_dev_text(
    context: Context, corpus: str, languages_in: LanguagesIn, or_else: str = ""
) -> None:
    known = context.corpus_languages
    if known and set(known) <= set(context.languages):
        return  # `parallel.dev` has to have these in any case
    require_covered(context, corpus, languages_in, languages_in("dev"), "dev text", or_else)


def require_covered(
    context: Context,
    corpus: str,
    languages_in: LanguagesIn,
    covered: Collection[str] | None,
    what: str,
    or_else: str,
) -> None:
    """Every language of the corpus must be among the `covered`, which have `what`."""
    languages = context.corpus_languages or languages_in("train")
    if covered is None or languages is None:
        return
    # Which languages a limited corpus takes is not known yet, only how many.
    taken = min(context.max_corpus_languages or len(languages), len(languages))
    lacking = sorted(set(languages) - set(covered))
    if len(languages) - len(lacking) < taken:
        raise TokgateError(
            f"{context.key}: corpus {corpus!r} has languages without {what} "
            f"({some(lacking)}); use another corpus{or_else}"
        )
