package settings

import (
	"maps"
	"strings"
	"testing"
)

// pairs reads NAME=VALUE pairs with spaces between.
func pairs(t *testing.T, text string) Values {
	values := Values{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	canonical, err := CanonicalTopic(values)
	if err != nil {
		t.Fatal(err)
	}
	return canonical
}

func TestStartingANodeNeverKeepsLessByAccident(t *testing.T) {
	const protective = "dedup.window.ms=7d dedup.id=key retention.cursors=wait retention.cursors.names=a " +
		"delete.retention.ms=9d min.compaction.lag.ms=1h message.timestamp.type=LogAppendTime"
	for _, c := range []struct{ stored, given, alone, member string }{
		{protective, "", protective, protective},
		{"cleanup.policy=compact", "", "cleanup.policy=compact", "cleanup.policy=compact"},
		{"retention.cursors=consume", "", "retention.cursors=consume", "retention.cursors=consume"},
		{"retention.ms=7d segment.ms=1h", "", "", "retention.ms=7d segment.ms=1h"},
		{"dedup.window.ms=7d", "dedup.window.ms=1h", "dedup.window.ms=1h", "dedup.window.ms=7d"},
		{"dedup.window.ms=1h", "dedup.window.ms=7d", "dedup.window.ms=7d", "dedup.window.ms=7d"},
		{"retention.ms=7d", "retention.ms=1h", "retention.ms=1h", "retention.ms=7d"},
		{"retention.ms=7d", "retention.ms=-1", "retention.ms=-1", "retention.ms=-1"},
		{"", "retention.bytes=1 segment.ms=1h", "retention.bytes=1 segment.ms=1h", "segment.ms=1h"},
		{"", "cleanup.policy=compact,delete", "cleanup.policy=compact,delete", ""},
		{"", "backlog.quota.bytes=1 backlog.quota.policy=evict", "backlog.quota.bytes=1 backlog.quota.policy=evict", ""},
		{"", "retention.cursors=consume retention.cursors.names=a", "retention.cursors=consume retention.cursors.names=a", ""},
		{"retention.cursors=consume", "retention.cursors=wait", "retention.cursors=wait", "retention.cursors=wait"},
		{"retention.cursors.names=a,b", "retention.cursors.names=b,c", "retention.cursors.names=b,c", "retention.cursors.names=a,b"},
		{"retention.cursors.names=a", "retention.cursors.names=a,b", "retention.cursors.names=a,b", "retention.cursors.names=a,b"},
	} {
		for member, want := range map[bool]string{false: c.alone, true: c.member} {
			if got := MergeDefaults(pairs(t, c.stored), pairs(t, c.given), member); !maps.Equal(got, pairs(t, want)) {
				t.Errorf("stored %q, given %q, member %t: got %v, want %q", c.stored, c.given, member, got, want)
			}
		}
	}
}

func TestOurOwnSettingsAreKnown(t *testing.T) {
	var ours []string
	for _, info := range TopicInfos() {
		if KafkaLacks(info.Name) {
			ours = append(ours, info.Name)
		}
	}
	const want = "backlog.quota.bytes backlog.quota.policy dedup.id dedup.missing dedup.routing dedup.window.ms message.timestamp.order retention.cursors retention.cursors.names"
	if got := strings.Join(ours, " "); got != want {
		t.Errorf("got %s", got)
	}
}

func TestDefaultsPromiseNothingFalse(t *testing.T) {
	all := Values{}
	for _, info := range append(TopicInfos(), BrokerInfos()...) {
		all[info.Name] = info.Default
	}
	if _, err := ParseBroker(all); err != nil {
		t.Error(err)
	}
	if err := CheckUnsynced(all); err != nil {
		t.Error(err)
	}
}
