"""The defaults and behaviour that transformers' tokenizer classes add to a model's files."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

GENERIC = "PreTrainedTokenizer"  # the class that uses tokenizer.json unchanged


class TokenizerClass(NamedTuple):
    """What one of transformers' tokenizer classes, such as `GPT2Tokenizer`, does by itself."""

    model_types: str  # config.json's model types that select this class if no file names one
    tokens: Mapping[str, str]  # its special tokens, by role, unless the folder names others
    # The normalisers and pre-tokenizers that transformers 5 uses, whatever tokenizer.json holds.
    steps: str
    # The special-token layouts for one text and for a pair, if the class fixes them.
    template: tuple[str, str] | None = None
    # How it renumbers a SentencePiece model's pieces, if it does.
    numbering: Literal["fairseq", "sentinels"] | None = None
    type_ids: bool = False  # whether its model takes token_type_ids
    split: str = "gpt2"  # for byte-level BPE, the name of the pattern that it splits by


_END = "<|endoftext|>"
_GPT2 = {"bos": _END, "eos": _END, "unk": _END}
_QWEN = {"eos": _END, "unk": _END, "pad": _END}
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_ROBERTA = _LLAMA | {"sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
_ROBERTA_TEMPLATE = "cls A sep", "cls A sep sep B sep"
_BERT = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_BERT_STEPS = "BertNormalizer BertPreTokenizer"

CLASSES = {
    "GPT2Tokenizer": TokenizerClass(
        (
            "gpt2 gpt_neo gptj blip-2 codegen dbrx emu3 hyperclovax_vision_v2 instructblip "
            "instructblipvideo jais2 opt phi starcoder2"
        ),
        _GPT2,
        "ByteLevel",
    ),
    "GPTNeoXTokenizer": TokenizerClass(
        "gpt_neox falcon_mamba mamba mamba2 mpt olmo olmoe rwkv xlstm",
        _GPT2 | {"pad": "<|padding|>"},
        "NFC ByteLevel",
    ),
    "Qwen2Tokenizer": TokenizerClass(
        (
            "audioflamingo3 colqwen2 cosmos3_omni dots3_note fun_asr_nano hunyuan_vl internvl "
            "llava_onevision1_5 moss_transcribe_diarize ovis2 qianfan_ocr qwen2 qwen2_5_omni "
            "qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3 qwen3_asr qwen3_moe qwen3_next "
            "qwen3_omni_moe qwen3_vl qwen3_vl_moe"
        ),
        _QWEN,
        "NFC Split ByteLevel",
        split="qwen2",
    ),
    "Qwen3_5Tokenizer": TokenizerClass(
        (
            "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen4 qwen4_exp qwen4_moe "
            "qwen4_moe_text qwen4_text"
        ),
        _QWEN,
        "NFC Split ByteLevel",
        split="qwen35",
    ),
    "WhisperTokenizer": TokenizerClass("whisper", _GPT2, "ByteLevel"),
    "RobertaTokenizer": TokenizerClass(
        (
            "roberta bart bridgetower clap data2vec-text ibert lilt longformer mega mra "
            "roberta-prelayernorm"
        ),
        _ROBERTA,
        "ByteLevel",
        _ROBERTA_TEMPLATE,
    ),
    "LlamaTokenizer": TokenizerClass("idefics idefics2", _LLAMA, "Metaspace"),
    "GemmaTokenizer": TokenizerClass(
        (
            "diffusion_gemma gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text "
            "recurrent_gemma shieldgemma2 t5gemma zaya"
        ),
        {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"},
        "Replace Split",
    ),
    "T5Tokenizer": TokenizerClass(
        "t5 mt5 musicgen musicgen_melody switch_transformers",
        {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
        "Precompiled WhitespaceSplit Metaspace",
        ("A eos", "A eos B eos"),
        "sentinels",
    ),
    "XLMRobertaTokenizer": TokenizerClass(
        "xlm-roberta gte jina_embeddings_v3 metaclip_2 trocr xmod",
        _ROBERTA,
        "Precompiled WhitespaceSplit Metaspace",
        _ROBERTA_TEMPLATE,
        "fairseq",
    ),
    "BertTokenizer": TokenizerClass(
        (
            "align bark bert blip bros chinese_clip convbert distilbert electra ernie flava "
            "git grounding-dino layoutlm megatron-bert mm-grounding-dino nezha nomic_bert "
            "qdqbert realm retribert squeezebert tvp vilt visual_bert"
        ),
        _BERT,
        _BERT_STEPS,
        type_ids=True,
    ),
    "DistilBertTokenizer": TokenizerClass("", _BERT, _BERT_STEPS),
    "MPNetTokenizer": TokenizerClass("mpnet", _ROBERTA | {"unk": "[UNK]"}, _BERT_STEPS),
}

OTHER_NAMES = {
    "TokenizersBackend": GENERIC,
    "BartTokenizer": "RobertaTokenizer",
    "LongformerTokenizer": "RobertaTokenizer",
    "MT5Tokenizer": "T5Tokenizer",
    "ElectraTokenizer": "BertTokenizer",
}

# Models that get the generic class, even if their files name another.
ALWAYS_GENERIC = (
    "EvollaModel arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 "
    "ernie4_5_moe flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe "
    "glm_image glmasr got_ocr2 gpt_bigcode gradium_phonon_tts granite granitemoe "
    "granitemoehybrid granitemoeshared h2ovl_chat hyperclovax hyperclovax_vlm "
    "internlm2 internlm3 iquestcoder jamba kimi_k25 kimi_linear kosmos-2 llava "
    "llava_next mimo_v2_flash minicpm3 minicpm_ocr minicpmv minicpmv4_6 minicpmv4_7 "
    "minimax_m2 ministral ministral3 mistral mistral3 mistral_large4 mixtral "
    "modernbert modernbert-decoder molmo molmo2 nemo_speechlm nemotron nvfp4 "
    "nystromformer olmo2 olmo3 olmo_hybrid omniasr opencua openvla paddleocr_vl "
    "pegasus_x persimmon phi3 phi3_v phimoe pix2struct pixtral pocket_tts smolvlm "
    "stablelm step3_vl umt5 vipllava voxtral voxtral_realtime xlm-roberta-xl"
)
# Models that get this class, whatever the files name.
FORCED = {
    "qwen2": "Qwen2Tokenizer",
    "hyperclovax_vision_v2": "GPT2Tokenizer",
    "siglip2": "Siglip2Tokenizer",
} | dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"), "Qwen3_5Tokenizer")
GENERIC_BY_DEFAULT = "llama falcon bloom"


def class_name(named: str | None, model_type: str | None) -> str | None:
    """Return the class that `AutoTokenizer` would choose, without any "Fast" suffix.

    `named` is the class that the files name. The result is None if the choice depends on a model
    type that tokgate does not know.
    """
    if model_type in ALWAYS_GENERIC.split():
        return GENERIC
    if model_type in FORCED:
        return FORCED[model_type]
    if named:
        name = named.removesuffix("Fast")
        return OTHER_NAMES.get(name, name)
    if model_type is None or model_type in GENERIC_BY_DEFAULT.split():
        return GENERIC
    return next((n for n, each in CLASSES.items() if model_type in each.model_types.split()), None)
