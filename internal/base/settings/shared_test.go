package settings

import "testing"

func TestWhichSharedValuesKeepLess(t *testing.T) {
	for _, c := range []struct{ name, more, less string }{
		{"producer.id.expiration.ms", "86400001", ""},
		{"transactional.id.expiration.ms", "", "1000"},
		{"offsets.retention.minutes", "", "10080"},
		{"offsets.retention.minutes", "0", "1"},
		{"offsets.retention.minutes", "2", "1"},
		{DeleteTopicEnable, "false", ""},
	} {
		more, less := Values{c.name: c.more}, Values{c.name: c.less}
		if !KeepsLess(c.name, more, less) || KeepsLess(c.name, less, more) || KeepsLess(c.name, more, more) {
			t.Errorf("%s: %q must keep less than %q", c.name, c.less, c.more)
		}
	}
}

func TestANodesOwnValueHoldsOnlyUntilOneIsStored(t *testing.T) {
	b, err := ParseBroker(Values{"producer.id.expiration.ms": "2d", "transactional.id.expiration.ms": "1"})
	if err != nil {
		t.Fatal(err)
	}
	if got := b.Under(nil, nil); got.ProducerIDExpirationMs != 2*day || got.TransactionalIDExpirationMs != 7*day {
		t.Errorf("with nothing stored: %+v", got)
	}
	got := b.Under(Values{"producer.id.expiration.ms": "5", "offsets.retention.minutes": "6"}, Values{"offsets.retention.minutes": "7"})
	if got.ProducerIDExpirationMs != 5 || got.OffsetsRetentionMinutes != 7 {
		t.Errorf("with values stored: %+v", got)
	}
}
