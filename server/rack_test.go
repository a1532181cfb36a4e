package server

import (
	"errors"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
)

func TestRackIsOneSettingWithTwoNames(t *testing.T) {
	setting := map[string]string{"broker.rack": "east"}
	for _, cfg := range []Config{{Rack: "east"}, {Settings: setting}, {Rack: "east", Settings: setting}} {
		parsed, err := cfg.parseSettings()
		if err != nil || cfg.Rack != "east" || parsed.Rack != "east" || parsed.Given["broker.rack"] != "east" {
			t.Errorf("got racks %q and %q, and %v", cfg.Rack, parsed.Rack, err)
		}
	}
	if _, err := (&Config{Rack: "west", Settings: setting}).parseSettings(); !errors.Is(err, fault.InvalidSetting) {
		t.Errorf("two racks gave %v", err)
	}
}
