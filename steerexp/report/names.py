"""Methods, models and benchmarks as papers write them. A name that is not here stays as it is."""

from steerexp.experiment.records import Run

METHODS = {
    "none": "Unsteered",
    "vs": "VS",
    "avs": "AVS",
    "asd": "ASD",
    "steer": "Steer",
    "vcd": "VCD",
    "vdd": "VDD",
    "aad": "AAD",
    "m3id": "M3ID",
    "fitted": "Fitted",
    "dola": "DoLa",
    "deco": "DeCo",
    "pai": "PAI",
    "vista": "VISTA",
    "vti": "VTI",
    "nullu": "Nullu",
    "project": "Projection",
    "gated_heads": "Gated heads",
    "no_speech": "No-speech threshold",
    "exported": "Exported",
    "saved": "Saved answers",
}
BENCHMARKS = {
    "amber": "AMBER",
    "amber_generative": "AMBER generative",
    "asr": "ASR",
    "auhallqa": "AuHallQA",
    "auhallqa_2025": "AuHallQA 2025",
    "caption_demo": "Caption demo",
    "chair": "CHAIR",
    "custom": "Custom",
    "demo": "Demo",
    "folder": "Folder",
    "hallusionbench": "HallusionBench",
    "llava_bench": "LLaVA-Bench",
    "mmau": "MMAU test-mini",
    "mmau_test": "MMAU test",
    "mmbench": "MMBench",
    "mme": "MME",
    "mmhal": "MMHal-Bench",
    "mmmu": "MMMU",
    "mmvet": "MM-Vet",
    "pope": "POPE",
    "presence": "Object presence",
    "repope": "RePOPE",
    "speech_demo": "Speech demo",
    "textvqa": "TextVQA",
}
FAMILIES = {
    "audio_flamingo3": "Audio Flamingo 3",
    "gemma": "Gemma 3n",
    "gemma3": "Gemma 3",
    "llava": "LLaVA",
    "qwen2_5_omni": "Qwen2.5-Omni",
    "qwen2_5_vl": "Qwen2.5-VL",
    "qwen2_audio": "Qwen2-Audio",
    "qwen3_vl": "Qwen3-VL",
    "qwen_vl": "Qwen-VL",
    "smolvlm": "SmolVLM",
    "whisper": "Whisper",
}
# A preset's name says nothing of the size, since `model.path` may name other weights.
CHECKPOINTS = {
    "google/gemma-3-4b-it": "Gemma 3 4B",
    "google/gemma-3n-E4B-it": "Gemma 3n E4B",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "SmolVLM-256M",
    "HuggingFaceTB/SmolVLM-500M-Instruct": "SmolVLM-500M",
    "llava-hf/llava-1.5-7b-hf": "LLaVA-1.5-7B",
    "nvidia/audio-flamingo-3-hf": "Audio Flamingo 3",
    "openai/whisper-base": "Whisper-base",
    "openai/whisper-small": "Whisper-small",
    "openai/whisper-tiny": "Whisper-tiny",
    "Qwen/Qwen-VL-Chat": "Qwen-VL-Chat",
    "Qwen/Qwen2-Audio-7B-Instruct": "Qwen2-Audio-7B",
    "Qwen/Qwen2.5-Omni-7B": "Qwen2.5-Omni-7B",
    "Qwen/Qwen2.5-VL-7B-Instruct": "Qwen2.5-VL-7B",
    "Qwen/Qwen3-VL-8B-Instruct": "Qwen3-VL-8B",
}


def method_name(method: str, label: str = "") -> str:
    """Here and below, `label` is the name followed by the settings that tell it from others."""
    return METHODS.get(method, method) + label.removeprefix(method)


def benchmark_name(run: Run, label: str) -> str:
    return BENCHMARKS.get(run.benchmark, run.benchmark) + label.removeprefix(run.benchmark)


def model_name(run: Run, label: str) -> str:
    name, path = run.settings["model.name"], str(run.settings.get("model.path"))
    settings = label.removeprefix(name)
    if name in FAMILIES and path in CHECKPOINTS:
        return CHECKPOINTS[path] + settings.replace(f" path={path}", "")
    if name == "auto":
        return path.rstrip("/").rpartition("/")[2] + settings
    return FAMILIES.get(name, name) + settings
