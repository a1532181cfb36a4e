package settings

import (
	"slices"
	"strings"
)

// namesOfRules2 are the topic settings that version 1 of the rules does not know.
var namesOfRules2 = []string{
	"dedup.missing", "errors.deadletterqueue.group.enable", "max.decompressed.message.bytes", "remote.copy.lag.bytes", "remote.copy.lag.ms",
}

// Rules1Lacks reports whether version 1 of the rules refuses any change of a setting, for its name alone.
func Rules1Lacks(name string) bool { return slices.Contains(namesOfRules2, name) || IsLive(name) }

// NeedsRules2 reports whether a setting's value has its meaning only from version 2 of the rules.
func NeedsRules2(name, value string) bool {
	switch name {
	case dedupID:
		return len(only(name, Values{name: value}).DedupParts) > 0
	case "max.message.bytes":
		return only(name, Values{name: value}).MaxMessageBytes > MessageBytesMax
	}
	return Rules1Lacks(name)
}

// Rules1Refuses is NeedsRules2, less the lists of parts that version 1 takes for one header's name.
func Rules1Refuses(name, value string) bool {
	return NeedsRules2(name, value) && (name != dedupID || !strings.HasPrefix(strings.TrimSpace(value), "header:"))
}
