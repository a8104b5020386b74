"""Trains Whisper's encoder to speak to a frozen language model, on packed rows of chats.

Each chat is a random instruction, the audio and its transcript. Run it again after a kill, and it
goes on exactly. PATH is any transcribed corpus that al.open reads. Needs torch and transformers.
"""

import argparse
from pathlib import Path

import torch
import transformers

import agnostic_loader as al
from agnostic_loader.adapters.torch import to_torch

INSTRUCTIONS = ["Transcribe this:", "What is said here?", "Write down the words:"]
STACK = 5  # of the encoder's frames make one token, which lasts 0.1 s.
AUDIO, ANSWER = 2, 3  # Their places in the Chain.


def token_count(frames):
    return frames // (2 * STACK)  # The encoder halves the number of frames.


def chats(speech: al.Corpus, tokenizer, bins: int) -> al.Corpus:
    def encode(text: str) -> list[int]:
        return tokenizer.encode(f" {text}", add_special_tokens=False)

    end = tokenizer.eos_token_id
    instructions = al.from_records([{"text": text} for text in INSTRUCTIONS])
    speech = speech.map(al.Resample(16000)).filter(max_seconds=30)
    speech = speech.map(al.LogMel.whisper(bins), al.Tokenize(encode))
    speech = speech.attach("prompt", instructions.map(al.Tokenize(encode)))
    audio = al.Placeholders(end, "features", token_count)
    return speech.map(al.Chain("prompt_tokens", audio, "tokens", [end], into="ids"))


def loss_of(listener: torch.nn.ModuleDict, language_model, batch: dict) -> torch.Tensor:
    ids, parts, segments = batch["ids"].long(), batch["ids_parts"], batch["ids_segments"]
    used = batch["features_row"] >= 0
    hidden = listener["encoder"](batch["features"][used].mT).last_hidden_state
    heard = listener["projection"](hidden.unflatten(1, (-1, STACK)).flatten(2))
    counts = token_count(batch["features_lengths"].to(ids.device)[used])  # Lengths are on the CPU.
    is_real = torch.arange(heard.shape[1], device=ids.device) < counts[:, None]
    embeddings = language_model.get_input_embeddings()(ids)
    embeddings[parts == AUDIO] = heard[is_real]  # Audios are in the order of rows and segments.

    sees = (segments[:, :, None] == segments[:, None, :]).tril()  # A chat sees only itself.
    return language_model(
        inputs_embeds=embeddings,
        attention_mask=torch.where(sees, 0.0, torch.finfo(embeddings.dtype).min)[:, None],
        position_ids=batch["ids_positions"].long(),
        labels=torch.where(parts >= ANSWER, ids, -100),
    ).loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="by default a synthetic sample")
    parser.add_argument("--encoder", default="openai/whisper-tiny")
    parser.add_argument("--language-model", default="distilbert/distilgpt2")
    parser.add_argument("--checkpoint", type=Path, default=Path("speech-llm.pt"))
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rows", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64, help="in a row; 30 s need about 400")
    parser.add_argument("--save-every", type=int, default=10)
    options = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.language_model)
    language_model = transformers.AutoModelForCausalLM.from_pretrained(options.language_model)
    language_model.to(device, torch.float32).requires_grad_(False)
    encoder = transformers.WhisperModel.from_pretrained(options.encoder).encoder
    widths = STACK * encoder.config.d_model, language_model.config.hidden_size
    listener = torch.nn.ModuleDict({"encoder": encoder, "projection": torch.nn.Linear(*widths)})
    optimizer = torch.optim.AdamW(listener.to(device).parameters(), 1e-4)

    speech = al.open(options.path) if options.path else al.synthetic_corpus()
    corpus = chats(speech, tokenizer, encoder.config.num_mel_bins)
    corpus = corpus.filter(max_frames=options.tokens, by="ids")
    policy = al.Packed(options.rows, frames=options.tokens, by="ids", separate=["features"])
    loader = al.Loader(corpus, policy, endless=True)
    print(loader.describe())

    batches, done = to_torch(loader, device=device), 0
    saved = {"listener": listener, "optimizer": optimizer, "batches": batches}
    if options.checkpoint.exists():
        done, states = torch.load(options.checkpoint)
        for name, each in saved.items():
            each.load_state_dict(states[name])
        print(f"resumed after step {done}")
    for step, batch in zip(range(done + 1, options.steps + 1), batches, strict=False):
        optimizer.zero_grad()
        (loss := loss_of(listener, language_model, batch)).backward()
        optimizer.step()
        if step % options.save_every == 0 or step == options.steps:
            states = {name: each.state_dict() for name, each in saved.items()}
            torch.save((step, states), partial := options.checkpoint.with_suffix(".partial"))
            partial.replace(options.checkpoint)
        print(f"step {step} chats {int(batch['valid'].sum())} loss {loss.item()!r}", flush=True)


if __name__ == "__main__":
    main()
