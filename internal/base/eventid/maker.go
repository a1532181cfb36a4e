package eventid

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"regexp"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/jsonfield"
)

// The causes for which a record is refused because of its ID, as fault.CauseOf gives them.
const (
	CauseMissing    = "id_missing"
	CauseEmpty      = "id_empty"
	CauseHeaderCase = "id_header_case"
	CauseRounded    = "id_rounded"
	CauseUnreadable = "id_unreadable"
	CauseDiffers    = "id_differs"
)

// Refuse returns the refusal of a record for one of the causes.
func Refuse(cause, format string, args ...any) error {
	return fault.New(fault.InvalidRecord, format, args...).Because(cause)
}

// roundedNumber is how a spreadsheet saves a long number, with its last digits lost.
var roundedNumber = regexp.MustCompile(`^\d([.,]\d+)?[eE]\+\d\d$`)

// Rounded reports whether a part of an ID is a number that has lost its last digits.
func Rounded(part []byte) bool {
	return len(part) > 4 && part[len(part)-3] == '+' && roundedNumber.Match(part)
}

// CheckRounding refuses a part that is Rounded.
func CheckRounding(part []byte) error {
	if Rounded(part) {
		return Refuse(CauseRounded, "the ID %.40s has been rounded, so different events could share it: save it as text", part)
	}
	return nil
}

// CheckField refuses the text of a field or a cell that cannot be a part of an ID.
func CheckField(name string, text []byte) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return Refuse(CauseEmpty, "the ID field %.80q is empty", name)
	}
	return CheckRounding(text)
}

// Maker makes the IDs of records, one at a time: call Begin, then Header for each of the
// record's headers in order, then End. The zero value is ready. It is not safe for concurrent use.
type Maker struct {
	source Source
	parts  [PartsMax][]byte // nil if absent
	// miscased holds, for each part, a header's name that differs from the part's only in case.
	miscased [PartsMax][]byte
	absent   Part
	finder   jsonfield.Finder
	hash     [2 * sha256.Size]byte
	id       []byte
}

// Begin starts on a record.
func (m *Maker) Begin(source Source) {
	m.source = source
	clear(m.parts[:len(source)])
	clear(m.miscased[:len(source)])
}

// Header takes one of the record's headers. Of several with one name, the last counts.
func (m *Maker) Header(name, value []byte) {
	for i, part := range m.source {
		switch {
		case part.Kind != Header:
		case string(name) == part.Name && value == nil:
			m.parts[i] = []byte{}
		case string(name) == part.Name:
			m.parts[i] = value
		case len(name) == len(part.Name) && bytes.EqualFold(name, []byte(part.Name)):
			m.miscased[i] = name
		}
	}
}

// End returns the record's ID, which is valid until the next Begin, or nil if the record lacks
// one of its parts. It refuses a record that was evidently meant to have an ID and has none to rely on.
// A tombstone has no content, since deleting a key again is no repeat.
func (m *Maker) End(key, value []byte) (id []byte, err error) {
	m.absent = Part{}
	doc, checked := bytes.TrimPrefix(value, []byte("\uFEFF")), false
	for i, part := range m.source {
		switch {
		case part.Kind == Header:
			err = checkHeader(part.Name, m.parts[i], m.miscased[i])
		case part.Kind == Key && len(key) > 0:
			m.parts[i], err = key, CheckRounding(key)
		case part.Kind == Content && value != nil:
			m.parts[i] = m.content(key, value)
		case part.Kind == JSON:
			if !checked {
				doc, err = m.document(doc)
				checked = true
			}
			if doc != nil {
				m.parts[i], err = m.field(doc, part.Name)
			}
		}
		if err != nil {
			return nil, err
		}
		if m.parts[i] == nil && m.absent.Kind == 0 {
			m.absent = part
		}
	}
	switch {
	case m.absent.Kind != 0:
		return nil, nil
	case len(m.source) == 1:
		return m.parts[0], nil
	}
	m.id = Join(m.id[:0], m.parts[:len(m.source)]...)
	return m.id, nil
}

// Absent returns the first part that the record lacks, after End has found no ID.
func (m *Maker) Absent() Part { return m.absent }

func checkHeader(name string, value, miscased []byte) error {
	switch {
	case value == nil && miscased != nil:
		return Refuse(CauseHeaderCase, "it has the header %.80q, but dedup.id names %.80q, and case matters: change one of them", miscased, name)
	case value != nil && len(value) == 0:
		return Refuse(CauseEmpty, "its ID header %.80q is empty: give it a value, or leave it out", name)
	}
	return CheckRounding(value)
}

// schemaPrefixBytes is what a Schema Registry serializer puts before a value: a zero byte and the schema's number.
const schemaPrefixBytes = 5

// document returns the JSON in value, or nil if it has none.
// A value that only begins like an object may hide an ID, and is refused.
func (m *Maker) document(value []byte) ([]byte, error) {
	err := m.finder.Check(value)
	switch {
	case err == nil:
		return value, nil
	case len(value) > schemaPrefixBytes && value[0] == 0:
		// Avro and Protobuf have the same prefix, and may begin with any byte, so none is refused.
		if doc := value[schemaPrefixBytes:]; m.finder.Check(doc) == nil {
			return doc, nil
		}
	case bytes.HasPrefix(bytes.TrimSpace(value), []byte("{")):
		return nil, Refuse(CauseUnreadable, "dedup.id names a field of its value, which is %v", err)
	}
	return nil, nil
}

func (m *Maker) field(doc []byte, path string) ([]byte, error) {
	text, err := m.finder.Text(doc, path)
	switch {
	case errors.Is(err, jsonfield.ErrNoField), err == nil && text == nil:
		return nil, nil
	case err != nil:
		return nil, Refuse(CauseUnreadable, "its ID cannot be read: %v", err)
	}
	return text, CheckField(path, text)
}

// content returns, in hexadecimal, the SHA-256 of the key's length, the key and the value.
// The length is eight bytes, big-endian, and is -1 for no key.
func (m *Maker) content(key, value []byte) []byte {
	length := int64(len(key))
	if key == nil {
		length = -1
	}
	var buf [sha256.Size]byte
	h := sha256.New()
	h.Write(binary.BigEndian.AppendUint64(buf[:0], uint64(length)))
	h.Write(key)
	h.Write(value)
	return hex.AppendEncode(m.hash[:0], h.Sum(buf[:0]))
}
