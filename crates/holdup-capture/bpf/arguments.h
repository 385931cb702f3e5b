// What a system call's arguments point to. holdup_model::Capture lists the same kinds.
//
// Most of it is read as the call returns, when the call itself has faulted the pages in.
#pragma once

#include "message.h"

enum capture { NOTHING, DESCRIPTOR, STRING, STRINGS, TIME, ADDRESS, ADDRESS_OUT, BUFFER, BUFFER_OUT, WORD, WORD_OUT, PAIR, PAIR_OUT };

#define MAX_ADDRESS 128
#define MAX_STRINGS 32
#define MAX_LISTED_STRING 256

// Ends with an empty item if the list goes on.
GLOBAL int append_strings(struct message *message, u32 index, u64 list)
{
	for (int i = 0; i < MAX_STRINGS; i++) {
		u64 string = 0;
		if (bpf_probe_read_user(&string, 8, (void *)list + 8 * i) || !string)
			return 0;
		if (append(message, index, string, MAX_LISTED_STRING, USER_STRING))
			break;
	}
	return append(message, index, list, 0, USER_BYTES);
}

// The head must have its arguments and its result. A length is always the next argument.
GLOBAL int append_argument(struct message *message, u64 index, u32 capture, u64 max_buffer)
{
	if (!message || index >= 6)
		return 0;
	u64 at = message->head.arguments[index], next = message->head.arguments[index < 5 ? index + 1 : 0];
	s64 result = message->head.result;
	u32 length = 0;
	switch (at ? capture : NOTHING) {
	case STRING:
		return append(message, index, at, MAX_ITEM, USER_STRING);
	case STRINGS:
		return append_strings(message, index, at);
	case ADDRESS_OUT:
		if (result < 0 || bpf_probe_read_user(&length, 4, (void *)next))
			return 0;
		next = length;
		__attribute__((fallthrough));
	case ADDRESS:
		return append(message, index, at, (u32)next < MAX_ADDRESS ? (u32)next : MAX_ADDRESS, USER_BYTES);
	case BUFFER_OUT:
		next = result > 0 ? result : 0;
		__attribute__((fallthrough));
	case BUFFER:
		return max_buffer && result >= 0 ? append(message, index, at, next < max_buffer ? next : max_buffer, USER_BYTES) : 0;
	case WORD:
	case WORD_OUT:
		return capture == WORD || result >= 0 ? append(message, index, at, 8, USER_BYTES) : 0;
	case PAIR:
	case PAIR_OUT:
		return capture == PAIR || result >= 0 ? append(message, index, at, 16, USER_BYTES) : 0;
	}
	return 0;
}
