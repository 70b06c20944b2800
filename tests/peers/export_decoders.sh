#!/usr/bin/env bash
# Exports small language models as users do, for `check_decoding.py` and suite `decode`: export_decoders.sh FOLDER
#
# PYTHON names a Python that has PyTorch. The two exporters want different versions of `transformers`, so each
# gets an environment of its own. Suite `decode` also needs FOLDER/q4.gguf, which llama.cpp's
# `convert_hf_to_gguf.py` and `llama-quantize … Q4_0` make from FOLDER/weights/SmolLM2-135M-Instruct.
set -euo pipefail
page=$(realpath "$(dirname "$0")/../../LICENSE-APACHE")
mkdir -p "$1"
cd "$1"

install() {
    "${PYTHON:-python3}" -m venv --system-site-packages "$1"
    "$1/bin/pip" install --quiet --no-compile "${@:2}"
}
install opt 'optimum-onnx[onnxruntime]==0.1.*' sentencepiece
install genai onnxruntime-genai==0.18.0 onnxruntime onnx onnx_ir transformers

export_with_optimum() {
    local weights=weights/${2#*/}
    [[ -e $1/config.json ]] && return
    opt/bin/hf download "$2" --local-dir "$weights" --include '*.json' '*.txt' '*.model' model.safetensors
    opt/bin/optimum-cli export onnx -m "$weights" --task "$3-with-past" "$1"
}
export_with_optimum f32 HuggingFaceTB/SmolLM2-135M-Instruct text-generation
export_with_optimum distilgpt2 distilbert/distilgpt2 text-generation
export_with_optimum flan-t5-small google/flan-t5-small text2text-generation
export_with_optimum whisper-tiny openai/whisper-tiny automatic-speech-recognition
[[ -e int4/model.onnx ]] || genai/bin/python -m onnxruntime_genai.models.builder \
    -i weights/SmolLM2-135M-Instruct -o int4 -p int4 -e cpu --extra_options hf_token=false

# A page of text in each model's tokens.
opt/bin/python - "$page" >tokens.json <<'END'
import json, sys, tokenizers
page = " ".join(open(sys.argv[1]).read().split())
read = lambda name: tokenizers.Tokenizer.from_file(f"{name}/tokenizer.json").encode(page).ids
print(json.dumps({name: read(name) for name in ["f32", "distilgpt2", "flan-t5-small"]}))
END
