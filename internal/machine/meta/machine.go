package meta

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// Spec is the metadata shard's.
var Spec = shard.Spec{ID: shard.MetaID, Kind: shard.KindMeta}

// Done is the reply to a command. A View whose Index is at least Index shows its effect.
type Done struct {
	Index uint64 `cbor:"1,keyasint"`
	// Value is the command's result, for one that says it has one.
	Value int64 `cbor:"2,keyasint,omitempty"`
	// Refusals holds the items that a command on a list refused, by their position.
	Refusals map[int]*fault.Error `cbor:"3,keyasint,omitempty"`
}

// Current returns the leader's Index after a barrier. A View at that index is up to date.
var Current = shard.DefineQuery[shard.None, Done](&requests, 0x01ff, "meta.Current", (*machine).current)

// edit is a View that one command is changing.
type edit struct {
	*View
	index    uint64
	rules    uint16
	now      time.Time
	value    int64                // becomes Done.Value
	refusals map[int]*fault.Error // becomes Done.Refusals
}

// Command is a change to the metadata.
type Command[Req any] struct {
	*shard.Message[Req, Done]
	apply func(*edit, *Req) error
}

var (
	commands = shard.Commands[*edit]{Machine: "the metadata shard", RefuseMalformed: true}
	requests = shard.Requests[*machine]{Machine: "the metadata shard"}
)

// define defines a command. An error from apply is a refusal.
func define[Req any](code shard.Code, name string, apply func(*edit, *Req) error) Command[Req] {
	decide := func(e *edit, _ *shard.Entry, req *Req) (*Done, error) {
		if refusal := apply(e, req); refusal != nil {
			return nil, refusal
		}
		e.Index = e.index
		return &Done{Index: e.index, Value: e.value, Refusals: e.refusals}, nil
	}
	return Command[Req]{shard.DefineDecision(&commands, code, "meta."+name, decide), apply}
}

// since gives a command the first version of the rules that has it.
func (c Command[Req]) since(rules uint16) Command[Req] {
	c.Since(rules)
	return c
}

// Try returns the View that the command would make of v, or its refusal. It changes nothing.
func (c Command[Req]) Try(v *View, req *Req) (*View, error) {
	e := edit{View: v.clone(), index: v.Index + 1, rules: shard.RulesNewest}
	if err := c.apply(&e, req); err != nil {
		return nil, err
	}
	return e.View, nil
}

// Published holds a node's newest View. It outlives the machine, which a snapshot may replace.
type Published struct{ view atomic.Pointer[View] }

// NewPublished returns a Published whose View is empty.
func NewPublished() *Published {
	p := new(Published)
	p.view.Store(new(View).clone())
	return p
}

// View returns the newest View.
func (p *Published) View() *View { return p.view.Load() }

// Await returns a View whose Index is at least index.
func (p *Published) Await(ctx context.Context, index uint64) (*View, error) {
	for {
		v := p.View()
		if v.Index >= index {
			return v, nil
		}
		select {
		case <-v.superseded:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Factory makes the metadata machine, which publishes its Views to p.
func (p *Published) Factory(shard.Env) (shard.Machine, error) { return &machine{out: p}, nil }

type machine struct {
	out  *Published
	work *View // changed since the last Flush, or nil
}

const stateVersion = 1

func (m *machine) Restore(state []byte) error {
	v := new(View)
	if len(state) > 0 {
		if state[0] != stateVersion {
			return fault.New(fault.NewerFormat, "the metadata has format version %d, and this release reads version %d", state[0], stateVersion)
		}
		if err := shard.Unmarshal(state[1:], v); err != nil {
			return fmt.Errorf("decode the metadata: %w", err)
		}
	}
	if slices.Contains(v.SortedTopics(), nil) || slices.Contains(v.SortedShards(), nil) || hasNil(v.IDSets) || hasNil(v.Nodes) || hasNil(v.Users) || hasNil(v.Mirrors) {
		return fault.New(fault.Damaged, "the metadata lists a topic, ID set, node, shard, user or mirror that it does not describe")
	}
	m.work = v.clone()
	m.work.buildIndexes()
	return m.Flush()
}

func hasNil[K comparable, V any](m map[K]*V) bool {
	return slices.Contains(slices.Collect(maps.Values(m)), nil)
}

func (m *machine) Apply(entry *shard.Entry) (any, error) {
	if m.work == nil {
		m.work = m.out.View().clone()
	}
	e := edit{View: m.work, index: entry.Index, rules: entry.Rules, now: time.Unix(0, entry.Wall).UTC()}
	return commands.Apply(&e, entry)
}

func (m *machine) Flush() error {
	if m.work != nil {
		close(m.out.view.Swap(m.work).superseded)
		m.work = nil
	}
	return nil
}

func (m *machine) Checkpoint() (*shard.Checkpoint, error) {
	v := m.out.View()
	return &shard.Checkpoint{Sync: func() ([]byte, error) {
		state, err := shard.Marshal(v)
		return append([]byte{stateVersion}, state...), err
	}}, nil
}

func (m *machine) Serve(ctx context.Context, op shard.Code, req any) (any, error) {
	return requests.Serve(ctx, m, op, req)
}

func (m *machine) current(context.Context, *shard.None) (*Done, error) {
	return &Done{Index: m.out.View().Index}, nil
}

func (*machine) Lead(uint64, bool) {}

func (*machine) Close() error { return nil }
