package settings

import (
	"errors"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
)

func TestAQueuesDefaultsDependOnWhoMadeIt(t *testing.T) {
	b := DefaultBroker()
	want := Share{SessionTimeoutMs: 45_000, HeartbeatIntervalMs: 5000, AssignmentIntervalMs: 1000, AttemptsMax: 5, LeaseMs: 30_000, LeasesMax: 2000, Renew: true, BackoffMaxMs: 3600_000}
	if got := b.Queue(nil, false); got != want {
		t.Errorf("Kafka's queue has %+v", got)
	}
	want.Reset.Earliest, want.ReadCommitted, want.BackoffMs = true, true, 1000
	if got := b.Queue(nil, true); got != want {
		t.Errorf("our queue has %+v", got)
	}
	want.Reset.Earliest, want.BackoffMs, want.BackoffMaxMs = false, 7200_000, 7200_000
	if got := b.Queue(Values{"share.auto.offset.reset": "latest", "share.retry.backoff.ms": "2h"}, true); got != want {
		t.Errorf("with settings of its own it has %+v", got)
	}
}

func TestAQueuesSettingsAreHeldToTheNodesBounds(t *testing.T) {
	b, err := ParseBroker(Values{"group.share.max.delivery.count.limit": "100"})
	if err != nil {
		t.Fatal(err)
	}
	if err := b.CheckGroup(Values{"share.delivery.count.limit": "100", "share.record.lock.duration.ms": "1h"}); err != nil {
		t.Error(err)
	}
	for name, value := range (Values{
		"share.delivery.count.limit": "101", "share.record.lock.duration.ms": "13h", "share.partition.max.record.locks": "99",
		"share.session.timeout.ms": "1s", "share.ordering": "keys", "share.retry.backoff.ms": "-1", DeadLetterTopic: "__dead",
	}) {
		if err := b.CheckGroup(Values{name: value}); !errors.Is(err, fault.InvalidSetting) {
			t.Errorf("%s=%s gave %v", name, value, err)
		}
	}
}

func TestAResetByDurationIsISO8601(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"P2D": 48 * time.Hour, "PT1H30M": 90 * time.Minute, "p1dt0.5s": 24*time.Hour + time.Second/2, "PT0S": 0,
		"": -1, "P": -1, "PT": -1, "P1DT": -1, "1h": -1, "P1M": -1, "-PT1H": -1, "P200000D": -1,
	} {
		var g Group
		if _, err := setReset(&g, "by_duration:"+text); (err != nil) != (want < 0) || err == nil && g.Share.Reset != (Reset{ByDuration: true, Ago: want}) {
			t.Errorf("%q gave %+v and %v", text, g.Share.Reset, err)
		}
	}
}

func FuzzReset(f *testing.F) {
	f.Add("by_duration:P106751DT23H47M16.8S")
	f.Fuzz(func(t *testing.T, text string) {
		var g Group
		if _, err := setReset(&g, text); err == nil && g.Share.Reset.Ago < 0 {
			t.Errorf("%q gave %v", text, g.Share.Reset.Ago)
		}
	})
}
