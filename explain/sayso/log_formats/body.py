"""A whole request body, of sayso or of another API, as the fields of a request."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from sayso.errors import Refused
from sayso.files import parse_json
from sayso.log_formats.common import Json, build_tool_definition, drop_nulls, is_empty
from sayso.log_formats.messages import convert_messages, is_log_entry
from sayso.log_formats.plain_data import to_plain_data

_MESSAGE_LISTS = ("messages", "input", "conversations", "conversation")
_TOKEN_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_CONVERTED_FIELDS = (
    "add_generation_prompt",
    "documents",
    "extra_body",
    "functions",
    "instructions",
    "reasoning",
    "reasoning_effort",
    "system",
)
#: A logged limit above this is no more than a ceiling, and would exceed many models' context.
_MAX_LOGGED_LIMIT = 4096
#: Settings of sampling, transport and billing, and data sets' labels. None of them is a part of the prompt.
_IGNORED_FIELDS = frozenset(
    """access_programs allowed_token_ids anthropic_beta anthropic_version api_base api_key api_version audio
    background background_options bad_words base_url best_of betas cache_control cache_prompt cache_salt
    caching category container context_management created created_at custom_llm_provider diagnostics
    drop_params echo extra_headers extra_query format frequency_penalty function_call guided_choice
    guided_grammar guided_json guided_regex id idx ignore_eos image include include_reasoning
    include_stop_str_in_output inference_geo keep_alive length_penalty litellm_call_id litellm_metadata
    logit_bias logprobs max_retries max_tool_calls metadata min_p min_tokens modalities moderation n
    num_retries options output_config output_format parallel_tool_calls prediction presence_penalty priority
    prompt_cache_key prompt_cache_options prompt_cache_retention prompt_logprobs provider repeat_penalty
    repetition_penalty request_id response_format return_token_ids return_tokens_as_token_ids safe_prompt
    safety_identifier service_tier skip_special_tokens source spaces_between_special_tokens speed stop
    stop_sequences stop_token_ids storage_routing store stream stream_options structured_outputs tags
    temperature text thinking timeout timestamp tool_choice top_k top_logprobs top_p truncation
    use_beam_search user user_profile_id verbosity weight workspace_id""".split()
)
_UNSUPPORTED_FIELDS = {
    "previous_response_id": "the earlier turns are stored with the provider; put them in the messages",
    "web_search_options": "the search results that the model saw are not in the log",
    "prompt": "text goes in `messages`, and a template that is stored with a provider cannot be read",
    "mcp_servers": "the tools of those servers are not in the log; list them in `tools`",
    "truncate_prompt_tokens": "sayso never truncates a prompt; cut the messages as the server did",
}


def is_request_body(data: Any) -> bool:
    return isinstance(data, dict) and any(key in data for key in _MESSAGE_LISTS)


def find_foreign_fields(body: Json, field_names: Collection[str]) -> list[str]:
    """The keys that are no field of any known request, nor a misspelling of one of `field_names`."""
    known = {
        *field_names,
        *_IGNORED_FIELDS,
        *_UNSUPPORTED_FIELDS,
        *_MESSAGE_LISTS,
        *_TOKEN_LIMITS,
        *_CONVERTED_FIELDS,
    }
    return [
        key
        for key in body
        if key not in known and not get_close_matches(key[:64].lower(), field_names, 1, 0.8)
    ]


def normalize_request(data: Any, field_names: Collection[str]) -> Any:
    """The request's fields, out of `field_names`, or `Refused`.

    Normalizing the output again changes nothing.
    """
    body = to_plain_data(data)
    if isinstance(body, list):
        body = {"messages": body}
    if not isinstance(body, dict):
        return body
    if is_request_body(body.get("messages")):  # as in `client.explain(logged_body, budget=64)`
        body = body.pop("messages") | drop_nulls(body)
    if isinstance(body.get("extra_body"), dict):  # the arguments of an SDK's call
        body = body.pop("extra_body") | body
    fields = _read_conversation(body) | _read_settings(body)
    for key, value in body.items():
        _check_field(str(key), value, field_names)
    return fields | {key: value for key, value in body.items() if key in field_names and value is not None}


def _read_conversation(body: Json) -> Json:
    """Takes its fields out of `body`."""
    lists = drop_nulls({key: body.pop(key, None) for key in _MESSAGE_LISTS})
    if not isinstance(lists.get("conversation", []), list):
        raise Refused(_UNSUPPORTED_FIELDS["previous_response_id"], field="conversation")
    if len(lists) > 1:
        first, second, *_ = lists
        raise Refused(f"the request also has {first}; give one list of messages", field=second)
    field, entries = lists.popitem() if lists else ("messages", None)
    if isinstance(entries, str):
        entries = [{"role": "user", "content": entries}]
    elif is_log_entry(entries):
        entries = [entries]
    messages = convert_messages(entries, field) if isinstance(entries, list) else entries
    for key in ("instructions", "system"):
        if not is_empty(system := body.pop(key, None)) and isinstance(messages, list) and messages:
            messages = convert_messages([{"role": "system", "content": system}], key) + messages
    tools, functions = body.pop("tools", None), body.pop("functions", None)
    if isinstance(tools := tools or functions or tools, str):  # ShareGPT
        tools = parse_json(tools or "null", "tools")
    if isinstance(tools, list):
        tools = [_convert_tool(tool, f"tools.{index}") for index, tool in enumerate(tools)]
    return drop_nulls({"messages": messages, "tools": tools})


def _convert_tool(tool: Any, field: str) -> Any:
    match tool:
        case {"function": _}:
            return {key: value for key, value in tool.items() if key != "cache_control"}
        case {"name": _, "input_schema": schema}:
            return build_tool_definition(tool, schema)
        case {"custom": {"name": _} as definition}:
            return build_tool_definition(definition, None)
        case {"name": _} if tool.get("type") in (None, "function", "custom"):
            return build_tool_definition(tool, tool.get("parameters"))
        case {"type": kind}:
            cause = f"a provider's own tool, of type {str(kind)[:40]!r}, has no definition to show to a model"
            raise Refused(f"{cause}; remove it, or describe it as a function", field=field)
    return tool


def _read_settings(body: Json) -> Json:
    """Takes the settings that sayso has under another name out of `body`."""
    fields: Json = {}
    for key in _TOKEN_LIMITS:
        if isinstance(limit := body.pop(key, None), int) and limit > 0:
            fields.setdefault("max_new_tokens", min(limit, _MAX_LOGGED_LIMIT))
    if body.pop("add_generation_prompt", None) is False and not body.get("continue_final_message"):
        raise Refused("false is supported only with continue_final_message", field="add_generation_prompt")
    reasoning = body.pop("reasoning", None)
    effort = body.pop("reasoning_effort", reasoning.get("effort") if isinstance(reasoning, dict) else None)
    variables = drop_nulls({"reasoning_effort": effort, "documents": body.pop("documents", None)})
    if variables and isinstance(given := body.get("chat_template_kwargs") or {}, dict):
        body["chat_template_kwargs"] = variables | given
    return fields


def _check_field(key: str, value: Any, field_names: Collection[str]) -> None:
    if key in _UNSUPPORTED_FIELDS:
        if value is not None:
            raise Refused(_UNSUPPORTED_FIELDS[key], field=key)
    elif key not in field_names and key not in _IGNORED_FIELDS:
        matches = get_close_matches(key[:64], field_names, 1)
        raise Refused(
            "a request has no such field" + "".join(f"; did you mean {m}?" for m in matches), field=key[:64]
        )
