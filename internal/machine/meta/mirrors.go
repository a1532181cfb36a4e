package meta

import (
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands on mirrors. Each is safe to send again.
var (
	CreateMirror = define(0x0180, "CreateMirror", createMirror).since(shard.Rules2)
	// AlterMirror with no change only raises the View's index.
	AlterMirror = define(0x0181, "AlterMirror", alterMirror).since(shard.Rules2)
	// DeleteMirror leaves the topics that were not promoted with their marks, so they still refuse writes.
	DeleteMirror = define(0x0182, "DeleteMirror", deleteMirror).since(shard.Rules2)
)

// MirrorsMax is how many mirrors a cluster may have.
const MirrorsMax = 64

// Mirror copies topics from another cluster.
type Mirror struct {
	Name    string    `cbor:"1,keyasint"`
	ID      UUID      `cbor:"2,keyasint"`
	Created time.Time `cbor:"3,keyasint"`
	// Brokers and Client say how to reach the source, and Cluster is the ID that it had at first.
	Brokers []string         `cbor:"4,keyasint"`
	Client  ClientProperties `cbor:"5,keyasint,omitempty"`
	Cluster string           `cbor:"6,keyasint,omitempty"`
	// Topics is a regular expression for whole names. Empty means all but Kafka's internal topics.
	Topics string `cbor:"7,keyasint,omitempty"`
	// Settings are given to each topic, over the source's.
	Settings settings.Values `cbor:"8,keyasint,omitempty"`
	// BytesPerSecond is how much each node may fetch, or zero for no limit.
	BytesPerSecond int64 `cbor:"9,keyasint,omitempty"`
	Paused         bool  `cbor:"10,keyasint,omitempty"`
	// Promoted are the sorted names of the topics that it has opened for writing. It never copies them again.
	Promoted []string `cbor:"11,keyasint,omitempty"`
	// Finished says that it was promoted as a whole, and no longer contacts the source.
	Finished bool `cbor:"12,keyasint,omitempty"`
	// Access is what it last copied besides topics and positions.
	Access MirrorAccess `cbor:"13,keyasint,omitzero"`
}

// Running reports whether the mirror follows its source.
func (m *Mirror) Running() bool { return !m.Paused && !m.Finished }

// ClientProperties are a Kafka client's, with passwords and keys. Printing or logging them shows none.
type ClientProperties map[string]string

const hidden = "(hidden)"

// Format implements fmt.Formatter.
func (ClientProperties) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte(hidden)) }

// MarshalText implements encoding.TextMarshaler, which JSON and the logger use.
func (ClientProperties) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// Mirror returns the mirror of a name, or fault.NotFound.
func (v *View) Mirror(name string) (*Mirror, error) {
	if m := v.Mirrors[name]; m != nil {
		return m, nil
	}
	return nil, fault.New(fault.NotFound, "there is no mirror %.260q", name)
}

// SortedMirrors returns the mirrors in order of name.
func (v *View) SortedMirrors() []*Mirror { return sorted(v.Mirrors) }

// MirrorRef names a mirror by its ID too, so that a command cannot reach a later one of the same name.
type MirrorRef struct {
	Name string `cbor:"1,keyasint"`
	ID   UUID   `cbor:"2,keyasint"`
}

// Ref returns the reference to m.
func (m *Mirror) Ref() MirrorRef { return MirrorRef{Name: m.Name, ID: m.ID} }

// MirrorOf returns the mirror that a reference names, or fault.NotFound.
func (v *View) MirrorOf(ref MirrorRef) (*Mirror, error) {
	if m := v.Mirrors[ref.Name]; m != nil && m.ID == ref.ID {
		return m, nil
	}
	return nil, fault.New(fault.NotFound, "mirror %.260q has been deleted", ref.Name)
}

// runningMirror refuses what a mirror sent before it was paused, promoted or deleted.
func (v *View) runningMirror(ref MirrorRef) (*Mirror, error) {
	m, err := v.MirrorOf(ref)
	if err == nil && !m.Running() {
		return nil, fault.New(fault.PolicyViolation, "mirror %q has been paused or promoted", m.Name)
	}
	return m, err
}

// putMirror stores m. A View's clones share the map, so it is copied here.
func (e *edit) putMirror(m Mirror) {
	e.Mirrors = cloneMap(e.Mirrors)
	e.Mirrors[m.Name] = &m
}

// reconfigure has the partitions of a mirror's topics learn whether it still copies.
func (e *edit) reconfigure(ref MirrorRef) {
	for _, t := range e.MirroredTopics(ref.Name) {
		e.putTopic(*t)
	}
}

func createMirror(e *edit, m *Mirror) error {
	if err := checkName(fault.InvalidRequest, "mirror", m.Name); err != nil {
		return err
	}
	switch old := e.Mirrors[m.Name]; {
	case old != nil && old.ID == m.ID:
		return nil
	case old != nil:
		return fault.New(fault.AlreadyExists, "mirror %q already exists", m.Name)
	case len(e.Mirrors) >= MirrorsMax:
		return fault.New(fault.LimitReached, "there are already %d mirrors, which is the limit; delete those that have been promoted", MirrorsMax)
	}
	if err := e.checkChanges(Changes(m.Settings)); err != nil {
		return err
	}
	stored := *m
	var err error
	if stored.Settings, err = settings.CanonicalTopic(m.Settings); err != nil {
		return err
	}
	if _, err := settings.ParseUnder(e.NodeDefaults, e.LiveDefaults, stored.Settings); err != nil {
		return err
	}
	stored.Created = e.now
	e.inheritAccess(&stored)
	e.putMirror(stored)
	return nil
}

// MirrorAlteration changes those of a mirror's fields that are not nil.
type MirrorAlteration struct {
	Mirror         MirrorRef         `cbor:"1,keyasint"`
	Paused         *bool             `cbor:"2,keyasint"`
	BytesPerSecond *int64            `cbor:"3,keyasint"`
	Brokers        []string          `cbor:"4,keyasint,omitempty"`
	Client         *ClientProperties `cbor:"5,keyasint"`
}

func alterMirror(e *edit, req *MirrorAlteration) error {
	old, err := e.MirrorOf(req.Mirror)
	if err != nil {
		return err
	}
	m := *old
	if req.Paused != nil {
		m.Paused = *req.Paused
	}
	if req.BytesPerSecond != nil {
		m.BytesPerSecond = *req.BytesPerSecond
	}
	if len(req.Brokers) > 0 {
		m.Brokers = req.Brokers
	}
	if req.Client != nil {
		m.Client = *req.Client
	}
	if m.Finished && (req.Paused != nil || req.Client != nil) {
		return fault.New(fault.PolicyViolation, "mirror %q has been promoted, and copies nothing more; it can only be deleted", m.Name)
	}
	if e.putMirror(m); m.Paused != old.Paused {
		e.reconfigure(req.Mirror)
	}
	return nil
}

func deleteMirror(e *edit, ref *MirrorRef) error {
	if m := e.Mirrors[ref.Name]; m != nil && m.ID == ref.ID {
		e.Mirrors = cloneMap(e.Mirrors)
		delete(e.Mirrors, ref.Name)
		e.leaveAccess(m)
		e.reconfigure(*ref)
	}
	return nil
}
