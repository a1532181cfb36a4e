package quota

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Kind is what a quota limits. The numbers are stored.
type Kind uint8

// The kinds of quota.
const (
	Produce Kind = iota // bytes a second
	Fetch               // bytes a second
	Request             // percent of the time that passes
	Kinds               // how many there are
)

var keys = [Kinds]string{"producer_byte_rate", "consumer_byte_rate", "request_percentage"}

// String returns Kafka's name for the quota.
func (k Kind) String() string { return keys[k] }

// ParseKind returns the quota that Kafka calls key.
func ParseKind(key string) (Kind, error) {
	if i := slices.Index(keys[:], key); i >= 0 {
		return Kind(i), nil
	}
	return 0, fault.New(fault.InvalidRequest, "this server enforces no quota %.80q; it has %s, %s and %s", key, Produce, Fetch, Request)
}

// Rates holds a value for each kind of quota, in that kind's unit. Zero is no quota.
type Rates [Kinds]float64

// NameBytesMax is the longest user name or client ID that a quota may have.
const NameBytesMax = 1024

// Anonymous is the user of every client when the server needs no login, as in Kafka.
const Anonymous = "ANONYMOUS"

// Name is the user or the client ID of an Entity. The zero Name says that it has none.
type Name struct {
	Text string `cbor:"1,keyasint,omitempty"`
	// Default stands for each name that has no quota of its own.
	Default bool `cbor:"2,keyasint,omitempty"`
}

// Absent reports whether n is neither a name nor the default.
func (n Name) Absent() bool { return n == Name{} }

func (n Name) compare(other Name) int {
	switch {
	case n.Default == other.Default:
		return cmp.Compare(n.Text, other.Text)
	case n.Default:
		return 1
	}
	return -1
}

// Entity is whom a quota is for: a user, a client ID, or a client ID of one user.
type Entity struct {
	User   Name `cbor:"1,keyasint"`
	Client Name `cbor:"2,keyasint"`
}

func (e Entity) compare(other Entity) int {
	if order := e.User.compare(other.User); order != 0 {
		return order
	}
	return e.Client.compare(other.Client)
}

func (e Entity) check() error {
	if e == (Entity{}) {
		return fault.New(fault.InvalidRequest, "a quota is for a user, a client ID or both, and this one has neither")
	}
	for _, n := range []Name{e.User, e.Client} {
		switch {
		case n.Default && n.Text != "":
			return fault.New(fault.InvalidRequest, "a quota is for %.80q or for the default, not both", n.Text)
		case len(n.Text) > NameBytesMax || !utf8.ValidString(n.Text):
			return fault.New(fault.InvalidRequest, "a quota's user or client ID must be UTF-8 of at most %d bytes", NameBytesMax)
		}
	}
	return nil
}

// Change sets and removes some of one entity's quotas.
type Change struct {
	Entity Entity `cbor:"1,keyasint"`
	// Values has the new value of each quota that changes. Zero removes it.
	Values map[Kind]float64 `cbor:"2,keyasint"`
}

// Set adds a new value for the quota that Kafka calls key.
func (c *Change) Set(key string, value float64) error {
	kind, err := ParseKind(key)
	if err == nil {
		err = checkValue(kind, value)
	}
	if err != nil {
		return err
	}
	return c.add(kind, value)
}

// Remove adds the removal of the quota that Kafka calls key.
func (c *Change) Remove(key string) error {
	kind, err := ParseKind(key)
	if err != nil {
		return err
	}
	return c.add(kind, 0)
}

func (c *Change) add(kind Kind, value float64) error {
	if _, twice := c.Values[kind]; twice {
		return fault.New(fault.InvalidRequest, "%s is given twice", kind)
	}
	if c.Values == nil {
		c.Values = map[Kind]float64{}
	}
	c.Values[kind] = value
	return nil
}

// Check refuses a change that a Table cannot hold.
func (c *Change) Check() error {
	known := 0
	for kind := range Kinds {
		value, given := c.Values[kind]
		if given {
			known++
		}
		if err := checkValue(kind, value); value != 0 && err != nil {
			return err
		}
	}
	if known < len(c.Values) {
		return fault.New(fault.InvalidRequest, "the change has an unknown kind of quota")
	}
	return c.Entity.check()
}

func checkValue(kind Kind, value float64) error {
	want := "a number above 0"
	if kind != Request {
		want = fmt.Sprintf("a whole number from 1 to %d", int64(math.MaxInt64))
	}
	if value > 0 && !math.IsInf(value, 0) && (kind == Request || value == math.Trunc(value) && value <= math.MaxInt64) {
		return nil
	}
	return fault.New(fault.InvalidRequest, "%s is %v, and must be %s", kind, value, want)
}
