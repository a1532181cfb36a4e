package partition

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// How a record's ID is found. One header or the key is read directly, and an eventid.Maker
// sees such a record only when that gives nothing good, to say why.

// idSource returns where records keep their IDs: nowhere, unless the topic has a window.
func (c *Config) idSource() batch.IDSource {
	switch {
	case c == nil || !c.dedups():
		return batch.IDSource{}
	case len(c.Settings.DedupParts) > 0:
		return batch.IDSource{Parts: c.Settings.DedupParts}
	}
	return batch.IDSource{Header: c.Settings.DedupHeader, Key: c.Settings.DedupHeader == ""}
}

// idFinder finds the IDs of records, each valid until the next. Its zero value is ready.
type idFinder struct {
	*idMaker // nil until one is needed
}

type idMaker struct {
	maker eventid.Maker
	one   [1]eventid.Part
}

var idMakers = sync.Pool{New: func() any { return new(idMaker) }}

// release ends the life of the last ID, and lets go of its record.
func (f *idFinder) release() {
	if f.idMaker != nil {
		*f.idMaker = idMaker{}
		idMakers.Put(f.idMaker)
		f.idMaker = nil
	}
}

// prepare returns the topic's source of IDs, and makes sure of f.maker.
func (f *idFinder) prepare(c *Config) eventid.Source {
	if f.idMaker == nil {
		f.idMaker = idMakers.Get().(*idMaker)
	}
	switch s := &c.Settings; {
	case len(s.DedupParts) > 0:
		return s.DedupParts
	case s.DedupHeader != "":
		f.one[0] = eventid.Part{Kind: eventid.Header, Name: s.DedupHeader}
	default:
		f.one[0] = eventid.Part{Kind: eventid.Key}
	}
	return f.one[:]
}

// inBatch returns the ID that r's parts make, if any, or the refusal of r.
func (f *idFinder) inBatch(c *Config, topic string, r *batch.Record) ([]byte, error) {
	source := f.prepare(c)
	id, err := r.MakeID(&f.maker, source)
	if id == nil && err == nil {
		err = f.checkMissing(c, topic, r.Value)
	}
	return id, err
}

// checkMissing applies dedup.missing. A tombstone passes, since a key must always be erasable.
func (f *idFinder) checkMissing(c *Config, topic string, value []byte) error {
	if !c.Settings.DedupNeedsID || value == nil {
		return nil
	}
	return eventid.Refuse(eventid.CauseMissing, "it has no ID, since it lacks %.100s, and topic %q has dedup.missing=refuse", f.maker.Absent(), topic)
}

// inRecord returns r's ID, which may be given as such, in the places where the topic keeps it, or both.
func (f *idFinder) inRecord(c *Config, topic string, r *record.Record) ([]byte, error) {
	switch {
	case !c.dedups() && r.ID != "":
		return nil, errNoWindow(topic)
	case !c.dedups():
		return nil, nil
	}
	given := unsafe.Slice(unsafe.StringData(r.ID), len(r.ID))
	if len(c.Settings.DedupParts) == 0 {
		placed, place := r.Key, "key"
		if name := c.Settings.DedupHeader; name != "" {
			placed, place = nil, "header"
			for _, h := range r.Headers {
				if h.Key == name {
					placed = h.Value
				}
			}
		}
		switch {
		case r.ID != "" && placed != nil && string(placed) != r.ID:
			return nil, eventid.Refuse(eventid.CauseDiffers, "its ID differs from the %s that dedup.id of topic %q names; give one, or make them equal", place, topic)
		case r.ID != "":
			return given, eventid.CheckRounding(given)
		case len(placed) > 0:
			return placed, eventid.CheckRounding(placed)
		case len(r.Headers) == 0 && !c.Settings.DedupNeedsID:
			return nil, nil
		}
	}
	source := f.prepare(c)
	f.maker.Begin(source)
	for _, h := range r.Headers {
		f.maker.Header(unsafe.Slice(unsafe.StringData(h.Key), len(h.Key)), h.Value)
	}
	id, err := f.maker.End(r.Key, r.Value)
	switch {
	case err != nil:
		return nil, err
	case r.ID != "" && string(id) != r.ID:
		return nil, eventid.Refuse(eventid.CauseDiffers, "its ID differs from the one that dedup.id=%.200s of topic %q makes from it; give none, or make them equal", source, topic)
	case id == nil:
		return nil, f.checkMissing(c, topic, r.Value)
	}
	return id, nil
}

// placeID returns r, or a copy with the headers that its given ID of several parts stands for.
func (c *Config) placeID(r *record.Record) *record.Record {
	source := c.Settings.DedupParts
	if len(source) < 2 || r.ID == "" {
		return r
	}
	placed := *r
	placed.Headers = slices.Clip(r.Headers)
	for i, value := range eventid.Split([]byte(r.ID), len(source)) {
		has := func(h record.Header) bool { return h.Key == source[i].Name }
		if source[i].Kind == eventid.Header && !slices.ContainsFunc(r.Headers, has) {
			placed.Headers = append(placed.Headers, record.Header{Key: source[i].Name, Value: value})
		}
	}
	return &placed
}

// placeIDs is placeID for each of records, which it leaves alone.
func (c *Config) placeIDs(records []record.Record) []record.Record {
	if len(c.Settings.DedupParts) < 2 {
		return records
	}
	placed := make([]record.Record, len(records))
	for i := range records {
		placed[i] = *c.placeID(&records[i])
	}
	return placed
}
