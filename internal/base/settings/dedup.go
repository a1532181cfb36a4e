package settings

import (
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/base/fault"
)

const dedupID = "dedup.id"

// DedupSource returns where a record's ID is.
func (t *Topic) DedupSource() eventid.Source {
	switch {
	case len(t.DedupParts) > 0:
		return t.DedupParts
	case t.DedupHeader != "":
		return eventid.Source{{Kind: eventid.Header, Name: t.DedupHeader}}
	}
	return eventid.Source{{Kind: eventid.Key}}
}

// SameIDs reports whether t and other make the same ID from a record.
func (t *Topic) SameIDs(other *Topic) bool {
	return t.DedupHeader == other.DedupHeader && slices.Equal(t.DedupParts, other.DedupParts)
}

func setDedupID(t *Topic, text string) (string, error) {
	source, err := eventid.Parse(text)
	t.DedupHeader, t.DedupParts = "", nil
	switch name, isHeader := strings.CutPrefix(text, "header:"); {
	case err != nil && isHeader && strings.Contains(name, ","):
		t.DedupHeader = name // The first rules stored any such text as one name. CheckNew refuses it.
	case err != nil:
		return "", err
	case len(source) == 1 && (source[0].Kind == eventid.Header || source[0].Kind == eventid.Key):
		t.DedupHeader = source[0].Name
	default:
		t.DedupParts = source
	}
	return text, nil
}

// CheckNew refuses a value that is still read where it is stored, but may not be set.
func CheckNew(name, value string) error {
	if name != dedupID {
		return nil
	}
	if _, err := eventid.Parse(value); err != nil {
		return fault.New(fault.InvalidSetting, "invalid value %.200q for %s: %v", value, name, err)
	}
	return nil
}
