package rest

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

// FuzzResumeText checks that an event ID or epoch which is accepted means the same once it is written again.
func FuzzResumeText(f *testing.F) {
	f.Add("0:15,1:7")
	f.Add("topic/0:15")
	f.Add("topic.12")
	f.Fuzz(func(t *testing.T, text string) {
		if id, positions, err := parseEventID(text); err == nil && text != "" {
			line := string((&recordStream{topicID: id, positions: positions}).appendEventID(nil))
			if again, same, err := parseEventID(strings.TrimSuffix(strings.TrimPrefix(line, "id: "), "\n")); err != nil || again != id || !maps.Equal(same, positions) {
				t.Errorf("%q was written as %q: %v", text, line, err)
			}
		}
		if id, epoch, err := parseEpoch(text); err == nil {
			if again, same, err := parseEpoch(fmt.Sprintf("%s.%d", id, epoch)); err != nil || again != id || same != epoch {
				t.Errorf("%q was read as %q and %d: %v", text, id, epoch, err)
			}
		}
	})
}
