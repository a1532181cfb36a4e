package partition

import "testing"

func TestARestoreLeavesOffsetsUnusedUnlessTheyMayBeASources(t *testing.T) {
	for name, c := range map[string]struct {
		config *Config
		next   int64
	}{
		"writable":     {&Config{Version: 1}, 107},
		"mirrored":     {&Config{Version: 1, Mirror: Mirroring{Name: "m"}}, 7},
		"unconfigured": {nil, 7},
	} {
		data, err := (&saved{State: state{Config: c.config, Ends: Ends{High: 7, Next: 7}}}).encode()
		if err == nil {
			data, err = Restored(data, 100)
		}
		if err != nil {
			t.Fatal(err)
		}
		if s, err := decodeSaved(data); err != nil || s.State.Ends != (Ends{High: 7, Next: c.next}) {
			t.Errorf("%s: got %+v, %v", name, s, err)
		}
	}
}
