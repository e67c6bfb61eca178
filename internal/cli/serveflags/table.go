package serveflags

import (
	"math"
	"slices"

	"radish/server"
)

// table returns every flag, bound to the options that it sets. Flags are applied in this order.
//
// Each topic has a file. A flag that works has a row there, with its value and its help. The rest of
// SGLang's flags are listed by name under the reason why they have no effect or are refused. To make
// one of those work, take its name out of its list and give it a row.
func table(o *server.Options) []group {
	return []group{
		{"Model", slices.Concat(modelFlags(o), otherModelFlags(), architectureFlags())},
		{"Device and memory", slices.Concat(deviceFlags(o), parallelFlags(o), nodeFlags(o), otherDeviceFlags(), otherParallelFlags())},
		{"Scheduling", slices.Concat(schedulingFlags(o), otherSchedulingFlags())},
		{"Speculative decoding", slices.Concat(speculationFlags(o), otherSpeculationFlags())},
		{"Cache", slices.Concat(cacheFlags(o), diskFlags(o), otherCacheFlags())},
		{"Network and keys", slices.Concat(networkFlags(o), otherNetworkFlags())},
		{"Limits and timeouts", limitFlags(o)},
		{"Requests and replies", slices.Concat(replyFlags(o), otherReplyFlags())},
		{"Logs and metrics", slices.Concat(monitoringFlags(o), otherMonitoringFlags())},
	}
}

// Values for rows that set no option, but that /server_info shows.
func anySwitch() value { return boolean(new(bool)) }
func anyName() value   { return text(new(string), "NAME") }
func anyCount() value  { return integer(new(int), 0, math.MaxInt32) }

// noEffect returns flags that are accepted with a note. Ignoring them must not change a result.
func noEffect(reason string, lists ...[]flag) []flag {
	flags := slices.Concat(lists...)
	for i := range flags {
		flags[i].noEffect = reason
	}
	return flags
}

// refused returns flags that end the start, unless they are off or have one of their neutral values.
func refused(reason string, lists ...[]flag) []flag {
	flags := slices.Concat(lists...)
	for i := range flags {
		flags[i].refused = reason
	}
	return flags
}

// unread returns flags whose values are never stored or shown.
func unread(takes arity, names []string) []flag {
	var flags []flag
	for _, name := range names {
		flags = append(flags, flag{name: name, minor: true, value: value{arity: takes, placeholder: "VALUE"}})
	}
	return flags
}

// switches take no value.
func switches(names ...string) []flag { return unread(noValue, names) }

// options take one value.
func options(names ...string) []flag { return unread(oneValue, names) }

// lists take any number of values.
func lists(names ...string) []flag { return unread(anyValues, names) }

// negatable returns each switch and its opposite, whose name starts with "no-".
func negatable(names ...string) []flag {
	var flags []flag
	for _, name := range names {
		flags = append(flags, switches(name, "no-"+name)...)
	}
	return flags
}

// option takes one value, and asks for nothing if that is one of the neutral ones.
func option(name string, neutral ...string) []flag {
	flags := options(name)
	flags[0].neutral = neutral
	return flags
}

// optionalValue is like option, but takes any number of values.
func optionalValue(name string, neutral ...string) []flag {
	flags := lists(name)
	flags[0].neutral = neutral
	return flags
}

// secret takes one value, which no message may quote.
func secret(name string) []flag {
	flags := options(name)
	flags[0].secret = true
	return flags
}
