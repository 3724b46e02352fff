"""Real architectures with random weights, made without the network."""

import json
import shutil

import tokenizers
import torch
import transformers

from memgym_envs.rm.loading import NAMES, SETTINGS_FILE

TINY = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TINY_QWEN3 = TINY | {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def learnt_tokenizer(texts, size):
    learner = tokenizers.ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    learner.train_from_iterator(texts, size, 1, False, special)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(learner.to_str()),
        pad_token=special[0],
        eos_token=special[2],
        chat_template=_CHATML,
    )


def save_random(folder, config, tokenizer, device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    with torch.device(device):
        transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_random_encoder(folder, texts, labels=("contradiction", "entailment", "neutral"), **shape):
    """A DeBERTa for natural language inference, of the default base's kind."""
    tokenizer = learnt_tokenizer(texts, shape.pop("vocabulary", 600))
    config = transformers.DebertaV2Config(
        vocab_size=shape.pop("vocab_size", len(tokenizer)),
        id2label=dict(enumerate(labels)),
        relative_attention=True,
        position_biased_input=False,
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        **TINY | {"intermediate_size": 64, "position_buckets": 16} | shape,
    )
    config.pooler_hidden_size = config.hidden_size
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_random_memrm(folder, texts):
    """The adapter and the heads that ship, on a random base of the real one's shape."""
    shape = {"hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 6}
    shape |= {"intermediate_size": 1536, "position_buckets": 256, "norm_rel_ebd": "layer_norm"}
    base = save_random_encoder(folder / "base", texts, vocabulary=2000, **shape)
    file = shutil.copytree(NAMES["memrm"], folder / "memrm") / SETTINGS_FILE
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"settings": record["settings"] | {"base": base}}))
    return file.parent
