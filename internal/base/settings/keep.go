package settings

import (
	"maps"
	"slices"
)

// KeepsLess reports whether changing one setting, from its value in old to that in next, can make
// some topic delete records or forget IDs that it would have kept, whatever its other settings are.
// For a shared setting, it reports whether something is forgotten sooner or topics become deletable.
func KeepsLess(name string, old, next Values) bool {
	if d, ok := sharedTable.find(name); ok {
		return kept(d.Info, next) < kept(d.Info, old)
	}
	was, will := only(name, old), only(name, next)
	return will.MayLose(&was)
}

// MayLose reports whether any one of t's settings is a step from was towards keeping less.
func (t *Topic) MayLose(was *Topic) bool {
	switch {
	case lower(t.RetentionMs, was.RetentionMs), lower(t.RetentionBytes, was.RetentionBytes),
		lower(t.BacklogQuotaBytes, was.BacklogQuotaBytes), t.BacklogEvict && !was.BacklogEvict:
	case t.Delete && !was.Delete, t.Compact && !was.Compact:
	case t.DeleteRetentionMs < was.DeleteRetentionMs, t.MinCompactionLagMs < was.MinCompactionLagMs:
	case t.DedupWindowMs < was.DedupWindowMs, !t.SameIDs(was):
	case t.LogAppendTime != was.LogAppendTime: // One drops producers' times, and the other lets them decide retention.
	case t.RetentionCursors != was.RetentionCursors && t.RetentionCursors != CursorsWait:
	case len(was.CursorNames) == 0 && len(t.CursorNames) > 0, // No names means every group.
		slices.ContainsFunc(was.CursorNames, func(name string) bool { return !slices.Contains(t.CursorNames, name) }):
	default:
		return false
	}
	return true
}

// only returns the built-in defaults with one setting taken from values, which are canonical.
func only(name string, values Values) Topic {
	t := topicDefaults
	if text, ok := values[name]; ok {
		_, _ = t.apply(Values{name: text}) // A canonical value always parses.
	}
	return t
}

// lower compares two limits, of which -1 is none.
func lower(a, b int64) bool { return a >= 0 && (b < 0 || a < b) }

// MergeDefaults returns the stored defaults as a node that starts with the given ones leaves them.
//
// A single node speaks for the whole directory: what it is given holds, and what it is not given
// returns to the built-in value unless that keeps less. A member is one voice among several, so
// it changes only what it is given, and nothing so as to keep less.
func MergeDefaults(stored, given Values, member bool) Values {
	merged := Values{}
	maps.Copy(merged, stored)
	for name := range stored {
		if !member && !KeepsLess(name, stored, nil) {
			delete(merged, name)
		}
	}
	for name, value := range given {
		if !member || !KeepsLess(name, stored, given) {
			merged[name] = value
		}
	}
	return merged
}

// KafkaLacks reports whether a setting of a topic or a group is one of oncelog's own.
func KafkaLacks(name string) bool {
	d, ok := topicTable.find(name)
	return ok && !d.NoEffect && d.BrokerName == "" && name != DeadLetterEnable || slices.Contains(ownOfQueues, name)
}
