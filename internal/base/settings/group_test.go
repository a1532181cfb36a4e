package settings

import (
	"errors"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
)

func TestANodeRefusesGroupDefaultsThatNoMemberCouldKeep(t *testing.T) {
	for _, values := range []Values{
		{"group.consumer.session.timeout.ms": "10s"},
		{"group.consumer.max.heartbeat.interval.ms": "1000"},
		{"group.consumer.session.timeout.ms": "5s", "group.consumer.min.session.timeout.ms": "1s"},
	} {
		if _, err := ParseBroker(values); !errors.Is(err, fault.InvalidSetting) {
			t.Errorf("%v gave %v", values, err)
		}
	}
	b, err := ParseBroker(Values{"group.consumer.session.timeout.ms": "10s", "group.consumer.min.session.timeout.ms": "6s"})
	if err != nil || b.GroupDefaults.SessionTimeoutMs != 10_000 {
		t.Errorf("a shorter session within its bounds gave %+v and %v", b.GroupDefaults, err)
	}
}
