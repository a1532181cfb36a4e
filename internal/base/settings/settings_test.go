package settings

import (
	"errors"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
)

func TestDefaultsDeleteNothing(t *testing.T) {
	d := topicDefaults
	if !d.Delete || d.Compact || d.RetentionMs != -1 || d.RetentionBytes != -1 || d.DedupWindowMs != 0 || d.DedupHeader != "id" {
		t.Fatalf("defaults are %+v", d)
	}
}

func TestValuesAreStoredInOneSpelling(t *testing.T) {
	got, err := CanonicalTopic(Values{
		"retention.ms": "7d", "segment.bytes": " 512MiB", "cleanup.policy": "compact, delete,compact",
		"min.cleanable.dirty.ratio": "0", "preallocate": "TRUE",
	})
	want := Values{
		"retention.ms": "604800000", "segment.bytes": "536870912", "cleanup.policy": "compact,delete",
		"min.cleanable.dirty.ratio": "0.0", "preallocate": "true",
	}
	if err != nil || !maps.Equal(got, want) {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		values Values
		want   string
	}{
		{Values{"retention.msec": "1"}, "nearest known one is retention.ms"},
		{Values{"DEDUP.WINDOW": "1"}, "nearest known one is dedup.window.ms"},
		{Values{"retention.ms": "soon"}, `"soon" for retention.ms`},
		{Values{"retention.ms": "-2"}, "at least -1"},
		{Values{"segment.ms": "500us"}, "whole number of milliseconds"},
		{Values{"segment.bytes": "2GiB"}, "at most 2147483647"},
		{Values{"cleanup.policy": "compress"}, "delete, compact or both"},
		{Values{"min.cleanable.dirty.ratio": "NaN"}, "from 0 to 1"},
		{Values{"dedup.id": "header:"}, "header:NAME, key, json:FIELD or content"},
		{Values{"dedup.id": "content", "dedup.window.ms": "1", "cleanup.policy": "compact"}, "every update of a key"},
		{Values{"flush.messages": "often"}, "whole number"},
		{Values{"retention.cursors.names": strings.Repeat("x", ValueBytesMax+1)}, "over the limit"},
		{Values{"dedup.id": "key", "dedup.window.ms": "1", "cleanup.policy": "compact"}, "every update of a key"},
		{Values{"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"}, "is above max.compaction.lag.ms"},
	} {
		_, err := ParseTopic(c.values)
		if !errors.Is(err, fault.InvalidSetting) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80v: got %v, want %q", c.values, err, c.want)
		}
	}
}

func TestNodeSettingsGiveTopicDefaults(t *testing.T) {
	b, err := ParseBroker(Values{
		"num.partitions": "6", "log.retention.hours": "1", "log.retention.minutes": "2", "log.roll.hours": "1",
		"log.roll.ms": "5", "dedup.window.ms": "1h",
	})
	want := Values{"retention.ms": "120000", "segment.ms": "5", "dedup.window.ms": "3600000"}
	if err != nil || b.NumPartitions != 6 || !maps.Equal(b.TopicDefaults, want) {
		t.Fatalf("got %d partitions and %v, %v", b.NumPartitions, b.TopicDefaults, err)
	}
	if _, err := ParseBroker(Values{"num.partition": "6"}); err == nil || !strings.Contains(err.Error(), "num.partitions") {
		t.Fatalf("a misspelling gave %v", err)
	}
}

func TestUnits(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "250ms": 250 * time.Millisecond, "1.5h": 90 * time.Minute, "1w2d": 9 * 24 * time.Hour, "1m30s": 90 * time.Second,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%s is %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "-1s", "d", "1y", "1s ", "99999999999w"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
	for text, want := range map[string]int64{"4096": 4096, "1.5KiB": 1536, "2GB": 2e9, "512 mib": 512 << 20, "1k": 1000, "7B": 7} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%s is %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1", "MiB", "1e3", "99999999TiB"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
	if Millis(math.MaxInt64) != Forever {
		t.Error("the longest setting overflows")
	}
}

func FuzzSetting(f *testing.F) {
	for i, info := range TopicInfos() {
		f.Add(uint(i), info.Default)
	}
	f.Add(uint(30), "1w2.5d")
	infos := TopicInfos()
	f.Fuzz(func(t *testing.T, i uint, text string) {
		if d, err := ParseDuration(text); err == nil && (d < 0 || d > Forever) {
			t.Fatalf("%q is the duration %v", text, d)
		}
		if n, err := ParseSize(text); err == nil && n < 0 {
			t.Fatalf("%q is the size %d", text, n)
		}
		once, err := CanonicalTopic(Values{infos[i%uint(len(infos))].Name: text})
		if err != nil {
			return
		}
		if twice, err := CanonicalTopic(once); err != nil || !maps.Equal(once, twice) {
			t.Fatalf("%v became %v, %v", once, twice, err)
		}
	})
}
