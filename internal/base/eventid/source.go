package eventid

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// PartsMax is the most parts that an ID may have.
const PartsMax = 16

// Kind is a place in a record. It is stored, so it is never renumbered.
type Kind uint8

// The kinds.
const (
	Header  Kind = 1
	Key     Kind = 2
	JSON    Kind = 3 // a field of the value
	Content Kind = 4 // a hash of the key and the value
)

var kindNames = [...]string{Header: "header", Key: "key", JSON: "json", Content: "content"}

func (k Kind) named() bool { return k == Header || k == JSON }

// Part is one part of an ID.
type Part struct {
	Kind Kind   `cbor:"1,keyasint"`
	Name string `cbor:"2,keyasint,omitempty"` // of the header or field
}

// String returns p as dedup.id spells it.
func (p Part) String() string {
	if p.Kind.named() {
		return kindNames[p.Kind] + ":" + p.Name
	}
	return kindNames[p.Kind]
}

// Source is the parts of an ID, in order.
type Source []Part

// Parse reads a value of dedup.id.
func Parse(text string) (Source, error) {
	var source Source
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		kind, name, named := strings.Cut(item, ":")
		part := Part{Kind: Kind(max(slices.Index(kindNames[:], kind), 0)), Name: name}
		switch {
		case part.Kind == 0 || named != part.Kind.named() || named && name == "":
			return nil, fmt.Errorf("%.80q is not header:NAME, key, json:FIELD or content; give one of those, or several with commas between them", item)
		case part == Part{Header, "oncelog.ns"}:
			return nil, errors.New("that header is reserved for a record's time")
		case slices.Contains(source, part):
			return nil, fmt.Errorf("%.80q is given twice", item)
		case len(source) == PartsMax:
			return nil, fmt.Errorf("an ID may have at most %d parts", PartsMax)
		}
		source = append(source, part)
	}
	return source, nil
}

// String returns s as dedup.id spells it.
func (s Source) String() string {
	items := make([]string, len(s))
	for i, part := range s {
		items[i] = part.String()
	}
	return strings.Join(items, ",")
}

// NamesEvent reports whether s can tell apart two events that give one key the same value.
func (s Source) NamesEvent() bool {
	return slices.ContainsFunc(s, func(p Part) bool { return p.Kind.named() })
}
