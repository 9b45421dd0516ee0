"""Small chat templates, each of which behaves as a family of published ones does."""

_CALLS = (
    "{% for call in m.tool_calls or [] %}"
    "<call>{{ call.function.name }} {{ call.function.arguments | tojson }}</call>"
    "{% endfor %}"
)


def build_template(content="{{ m.content }}" + _CALLS, condition="true", before="", generation=""):
    tools = "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>{% endif %}"
    turn = "{% if " + condition + " %}<|start|>{{ m.role + '\\n' }}" + content + "<|end|>{% endif %}"
    header = "{% if add_generation_prompt %}<|start|>{{ 'assistant\\n' }}" + generation + "{% endif %}"
    return before + tools + "{% for m in messages %}" + turn + "{% endfor %}" + header


_LAST_THINKS = (
    "{% if m.role == 'assistant' and loop.last %}"
    "<think>\n{{ m.reasoning_content or '' }}\n</think>\n\n{% endif %}"
    "{{ m.content.split('</think>')[-1] }}" + _CALLS
)
_CLOSED_IF_OFF = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
_OPEN_IF_ON = "<think>\n{% if enable_thinking is false %}{{ '\\n' }}</think>\n\n{% endif %}"
_ALTERNATING = (
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 is even) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}"
)
_PARTS = "{% for part in m.content if part.type == 'text' %}{{ part.text }}{% endfor %}"
_TEXT_CALLS = "{% for c in m.tool_calls or [] %}{{ c.function.name + c.function.arguments }}{% endfor %}"
_DATE = "{% set day = strftime_now('%d %b %Y') %}Today is {{ day }}, in {{ day[7:] }}. "
_CHANNELS = (
    "{% for m in messages %}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "<|start|>{{ m.role }}"
    "{% if m.tool_calls %} to={{ m.tool_calls[0].function.name }}<|channel|>commentary<|message|>"
    "{{ m.tool_calls[0].function.arguments | tojson }}"
    "{% else %}{% if m.role == 'assistant' %}<|channel|>final{% endif %}<|message|>{{ m.content }}{% endif %}"
    "<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)

TEMPLATES = {
    "plain": build_template(),
    "no-developer": build_template(condition="m.role != 'developer'"),  # Qwen2.5
    "no-tool-role": build_template("{{ m.content }}", "m.role != 'tool'"),  # Phi-3
    "first-system-only": build_template(condition="m.role != 'system' or loop.first"),  # gpt-oss
    "parts-only": build_template(_PARTS),  # LLaVA-Next
    "text-arguments": build_template(_TEXT_CALLS + "{{ m.content }}"),  # DeepSeek-V3
    "alternating": build_template(before=_ALTERNATING),  # Gemma
    "dated": build_template(before=_DATE),  # Llama 3.2
    "may-think": build_template(_LAST_THINKS, generation=_CLOSED_IF_OFF),  # Qwen3
    "opens-thinking": build_template(_LAST_THINKS, generation=_OPEN_IF_ON),  # Qwen3.5
    "opens-and-forgets": build_template(generation="<think>\n"),  # DeepSeek-R1
    "unknown-tag": build_template(generation="<scratch>\n"),
    "switch-only": build_template(generation=_CLOSED_IF_OFF),  # SmolLM3
    "channels": _CHANNELS,  # gpt-oss
}
