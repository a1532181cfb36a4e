package meta

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
)

const dedupWindow = "dedup.window.ms"

// parseTopic returns the settings that a topic has under some defaults.
func (e *edit) parseTopic(node, live settings.Values, t *Topic) (settings.Topic, error) {
	if e.rules < shard.Rules2 {
		return parseByRules1(node, live, t.Overrides)
	}
	parsed, err := parseByRules2(node, live, t)
	// A source's records may be in any partition, so their IDs need homes. Those stay after promotion.
	parsed.DedupAnyRouting = parsed.DedupAnyRouting || t.Mirrored != nil
	return parsed, err
}

func parseByRules2(node, live settings.Values, t *Topic) (settings.Topic, error) {
	if _, own := t.Overrides[dedupWindow]; !own && mayBeInternal.MatchString(t.Name) {
		overrides := cloneMap(t.Overrides)
		overrides[dedupWindow] = "0"
		if parsed, err := settings.ParseUnder(node, live, overrides); err != nil || parsed.Compact || repartition.MatchString(t.Name) {
			return parsed, err
		}
	}
	return settings.ParseUnder(node, live, t.Overrides)
}

// A default window does not reach the topics that Kafka Streams and Connect make for themselves. Their
// records may repeat, or carry the ID of the one record that several were derived from.
//
// Only Streams gives the names in repartitionNames. A user might choose the others too, so such a
// topic counts only if it is also compacted, as theirs are. These patterns are part of the rules.
const (
	repartitionNames = `-repartition$|-subscription-(registration|response)-topic$|-FK-JOIN-SUBSCRIPTION-(REGISTRATION|RESPONSE)-\d+-topic$`
	compactedNames   = `-changelog$|(?i:(^|[._-])(connect|mm2|mirrormaker2)([._-].*)?[._-](configs?|offsets?|status(es)?)([._-]|$))|` +
		`^mm2-.*\.internal$|\.checkpoints\.internal$`
)

var (
	repartition   = regexp.MustCompile(repartitionNames)
	mayBeInternal = regexp.MustCompile(repartitionNames + "|" + compactedNames)
)

// parseByRules1 has dedup.routing default to murmur2, and a list of parts name one header.
func parseByRules1(node, live, overrides settings.Values) (settings.Topic, error) {
	given := func(name string) string { return cmp.Or(overrides[name], live[name], node[name]) }
	parsed, err := settings.ParseUnder(node, live, overrides)
	if given("dedup.routing") == "" {
		parsed.DedupAnyRouting = false
	}
	if len(parsed.DedupParts) > 0 {
		parsed.DedupHeader, parsed.DedupParts = strings.TrimPrefix(given("dedup.id"), "header:"), nil
	}
	return parsed, err
}

// checkChanges refuses what the rules in force do not let a request set.
func (e *edit) checkChanges(changes []Change) error {
	for _, c := range changes {
		switch {
		case e.rules < shard.Rules2 && settings.Rules1Refuses(c.Name, c.Value) && (c.Op == Set || settings.Rules1Lacks(c.Name)):
			return requireRules2(e.rules, c)
		case e.rules >= shard.Rules2 && c.Op == Set:
			if err := settings.CheckNew(c.Name, c.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

// RequireRules refuses a change that would not have its meaning under the rules in force. A proposer calls it.
func RequireRules(inForce uint16, changes []Change) error {
	for _, c := range changes {
		if c.Op == Set && settings.NeedsRules2(c.Name, c.Value) || settings.Rules1Lacks(c.Name) {
			return requireRules2(inForce, c)
		}
	}
	return nil
}

func requireRules2(inForce uint16, c Change) error {
	return shard.Require(inForce, shard.Rules2, fmt.Sprintf("%s=%.200s", c.Name, c.Value))
}

// DescribeTopic returns each of a topic's settings, in order of name.
func (v *View) DescribeTopic(t *Topic) []Setting {
	all := v.Describe(t.Overrides)
	for i, s := range all {
		if s.Name == dedupWindow && s.Value != "0" && t.Settings.DedupWindowMs == 0 { // The default does not reach it.
			all[i].Value, all[i].Source = "0", SourceBuiltIn
		}
	}
	return all
}
