package shard

import (
	"context"
	"fmt"
	"math"

	"github.com/fxamacker/cbor/v2"
)

// Code identifies a message in the journal and between nodes. Its high byte is the
// Kind that takes it. A code is never renumbered or reused.
type Code uint16

// Mode says how a message is delivered.
type Mode uint8

const (
	// ModeCommand goes through the journal to Apply.
	ModeCommand Mode = iota
	// ModeQuery goes to the leader's Serve after a Barrier.
	ModeQuery
	// ModeRequest goes to the leader's Serve at once.
	ModeRequest
)

// Op describes a message to code that does not know its types.
type Op interface {
	Code() Code
	Mode() Mode
	FirstRules() uint16
	String() string
	NewRequest() any
	NewReply() any
}

// Message is an Op with its request and reply types. Both are encoded as CBOR, with
// integer keys so that fields can be added, unless they implement Compact.
type Message[Req, Reply any] struct {
	code  Code
	mode  Mode
	name  string
	first uint16
}

// Compact is a message type with an encoding of its own, for the hot paths.
// DecodeCompact may keep aliases into data.
type Compact interface {
	AppendCompact(dst []byte) []byte
	DecodeCompact(data []byte) error
}

// None is the request or reply of a message that has none.
type None struct{}

var ops = map[Code]Op{}

// Define registers a message. Call it from a package-level variable.
func Define[Req, Reply any](code Code, mode Mode, name string) *Message[Req, Reply] {
	if taken, ok := ops[code]; ok {
		panic(fmt.Sprintf("shard: %s and %s share code %#x", taken, name, uint16(code)))
	}
	m := &Message[Req, Reply]{code: code, mode: mode, name: name, first: Rules1}
	ops[code] = m
	return m
}

// Since gives a message that is being defined the first version of the rules that has it.
// Drivers refuse it until that version is in force.
func (m *Message[Req, Reply]) Since(rules uint16) *Message[Req, Reply] {
	m.first = rules
	return m
}

// FirstRules returns the first version of the rules that has the message.
func (m *Message[Req, Reply]) FirstRules() uint16 { return m.first }

// Lookup returns the message with a code, or nil.
func Lookup(code Code) Op { return ops[code] }

// Code returns the message's number.
func (m *Message[Req, Reply]) Code() Code { return m.code }

// Mode returns how the message is delivered.
func (m *Message[Req, Reply]) Mode() Mode { return m.mode }

func (m *Message[Req, Reply]) String() string { return m.name }

// NewRequest returns a pointer to an empty request.
func (m *Message[Req, Reply]) NewRequest() any { return new(Req) }

// NewReply returns a pointer to an empty reply.
func (m *Message[Req, Reply]) NewReply() any { return new(Reply) }

// Call sends req to a shard and waits for its reply.
func (m *Message[Req, Reply]) Call(ctx context.Context, r Router, to ID, req *Req) (*Reply, error) {
	reply, err := r.Send(ctx, to, m, req)
	if err != nil {
		return nil, err
	}
	typed, ok := reply.(*Reply)
	if !ok {
		return nil, fmt.Errorf("%s was answered with a %T", m.name, reply)
	}
	return typed, nil
}

// Decode reads the request in an entry.
func (m *Message[Req, Reply]) Decode(e *Entry) (*Req, error) {
	req := new(Req)
	if err := Unmarshal(e.Data, req); err != nil {
		return nil, fmt.Errorf("decode %s at index %d: %w", m.name, e.Index, err)
	}
	return req, nil
}

// Users' names may be any bytes, and sizes are bounded where data enters, not here.
var (
	encoding = must(cbor.EncOptions{Sort: cbor.SortCoreDeterministic, Time: cbor.TimeRFC3339Nano}.EncMode())
	decoding = must(cbor.DecOptions{
		MaxArrayElements: math.MaxInt32,
		MaxMapPairs:      math.MaxInt32,
		UTF8:             cbor.UTF8DecodeInvalid,
	}.DecMode())
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Marshal encodes a message or a machine's state. Equal values give equal bytes.
func Marshal(v any) ([]byte, error) {
	if c, ok := v.(Compact); ok {
		return c.AppendCompact(nil), nil
	}
	return encoding.Marshal(v)
}

// Unmarshal decodes what Marshal wrote into the value that v points to.
func Unmarshal(data []byte, v any) error {
	if c, ok := v.(Compact); ok {
		return c.DecodeCompact(data)
	}
	return decoding.Unmarshal(data, v)
}
