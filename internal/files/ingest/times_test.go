package ingest

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestTimes(t *testing.T) {
	// want is the time in UTC, or a part of the refusal.
	for _, c := range []struct{ text, format, zone, want string }{
		{"2026-03-04T05:06:07.123456789+01:00", "", "", "2026-03-04T04:06:07.123456789Z"},
		{"2026-03-04 05:06:07,5 +0100", "", "", "2026-03-04T04:06:07.5Z"},
		{"2026-03-04 05:06:07-08", "", "", "2026-03-04T13:06:07Z"},
		{"2026-03-04 05:06:07 +0100 CET", "", "", "2026-03-04T04:06:07Z"},
		{"2026/3/4 5:06 UTC", "", "", "2026-03-04T05:06:00Z"},
		{"20260304T050607Z", "", "", "2026-03-04T05:06:07Z"},
		{"Wed, 04 Mar 2026 05:06:07 GMT", "", "", "2026-03-04T05:06:07Z"},
		{"Wed Mar  4 05:06:07 UTC 2026", "", "", "2026-03-04T05:06:07Z"},
		{"04/Mar/2026:05:06:07 +0000", "", "", "2026-03-04T05:06:07Z"},
		{"March 4th, 2026 at 12:30\u202fAM", "", "UTC", "2026-03-04T00:30:00Z"},
		{"4-Mar-26", "", "UTC", "2026-03-04T00:00:00Z"},
		{"4 June 2026 5 pm", "", "+02:00", "2026-06-04T15:00:00Z"},
		{"2026-07-04 12:00", "", "Europe/Berlin", "2026-07-04T10:00:00Z"},
		{"13.04.2026 12:00", "", "UTC", "2026-04-13T12:00:00Z"},
		{"4/13/2026 12:00:01 PM", "", "UTC", "2026-04-13T12:00:01Z"},
		{"03/04/2026", "dmy", "UTC", "2026-04-03T00:00:00Z"},
		{"03/04/26", "mdy", "UTC", "2026-03-04T00:00:00Z"},
		{"3/04/2026 05:06", "%d/%m/%Y %H:%M", "UTC", "2026-04-03T05:06:00Z"},
		{"2026_03_04", "%Y_%m_%d", "UTC", "2026-03-04T00:00:00Z"},
		{"03_04_2026", "%m_%d_%Y", "UTC", "2026-03-04T00:00:00Z"},
		{"20260304", "%Y%m%d", "UTC", "2026-03-04T00:00:00Z"},
		{"2026-11-01 01:30 CST", "", "America/Chicago", "2026-11-01T07:30:00Z"},
		{"1772600767", "", "", "2026-03-04T05:06:07Z"},
		{"1772600767.000000001", "", "", "2026-03-04T05:06:07.000000001Z"},
		{"1772600767123", "", "", "2026-03-04T05:06:07.123Z"},
		{"1772600767123456", "", "", "2026-03-04T05:06:07.123456Z"},
		{"1772600767123456789", "", "", "2026-03-04T05:06:07.123456789Z"},
		{"1.7E+18", "unix-ns", "", "2023-11-14T22:13:20Z"},
		{"5", "unix-ms", "", "1970-01-01T00:00:00.005Z"},
		{"46085,5", "excel", "UTC", "2026-03-04T12:00:00Z"},

		{"03/04/2026", "", "UTC", "--time-format dmy"},
		{"13/04/26", "", "UTC", "--time-format"},
		{"04/13/2026", "dmy", "UTC", "not a date"},
		{"2026-02-30", "", "UTC", "not a date"},
		{"2026-03-04 25:00", "", "UTC", "no such time"},
		{"1.7E+18", "", "", "--time-format"},
		{"20260304", "", "", "--time-format"},
		{"202603040506", "", "", "--time-format"},
		{"46085.5", "", "", "excel"},
		{"2026-03-04 05:06", "", "", "--timezone"},
		{"2026-03-04 05:06 CST", "", "", "--timezone"},
		{"2026-03-04 05:06 CST", "", "Europe/Berlin", "--timezone"},
		{"2026-10-25 02:30", "", "Europe/Berlin", "twice"},
		{"2026-03-29 02:30", "", "Europe/Berlin", "never"},
		{"1772600767123456789", "unix", "", "1970 to 2262"},
		{"9999-01-01T00:00:00Z", "", "", "1970 to 2262"},
		{"soon", "", "", "--time-format"},
	} {
		var zone *time.Location
		if c.zone != "" {
			var err error
			if zone, err = ParseZone(c.zone); err != nil {
				t.Fatal(err)
			}
		}
		p, err := newTimeParser(c.format, zone)
		if err != nil {
			t.Fatal(err)
		}
		got, err := p.parse(c.text)
		if (err == nil && got.UTC().Format(time.RFC3339Nano) != c.want) || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%q gave %v, %v; want %s", c.text, got.UTC(), err, c.want)
		}
	}
}

func TestAnEarlierDateSettlesTheOrder(t *testing.T) {
	p, _ := newTimeParser("", time.UTC)
	if _, err := p.parse("13/04/2026"); err != nil {
		t.Fatal(err)
	}
	if got, err := p.parse("03/05/2026"); err != nil || got.Month() != time.May {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := p.parse("05/14/2026"); err == nil || !strings.Contains(err.Error(), "13/04/2026") {
		t.Errorf("mixed orders gave %v", err)
	}
}

func FuzzTime(f *testing.F) {
	f.Add("4 Mar 2026 5:06 pm +01:00", "")
	f.Add("1.7E+18", "unix-ns")
	f.Add("46085.5", "excel")
	f.Add("03/04/26", "%d/%m/%y")
	f.Fuzz(func(t *testing.T, text, format string) {
		p, err := newTimeParser(format, time.UTC)
		if err != nil {
			return
		}
		if got, err := p.parse(text); err == nil && !time.Unix(0, got.UnixNano()).Equal(got) {
			t.Fatalf("%q gave %v, which a record cannot hold", text, got)
		}
	})
}
