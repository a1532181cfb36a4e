package jsonfield

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// ErrNoField is in the chain of a look-up that found nothing.
var ErrNoField = errors.New("no field")

// namesShownMax bounds the fields that an error lists.
const namesShownMax = 20

// Finder looks up fields in JSON documents. Its zero value is ready, and it is not safe for concurrent use.
type Finder struct {
	decoder jsontext.Decoder
	input   bytes.Buffer
	name    []byte
}

// Documents are stored as they came, so only a field that is asked for must be beyond doubt.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

func (f *Finder) open(doc []byte) {
	f.input = *bytes.NewBuffer(doc)
	f.decoder.Reset(&f.input, lenient...)
}

// Check reports why doc is not exactly one JSON value.
func (f *Finder) Check(doc []byte) error {
	f.open(doc)
	if _, err := f.decoder.ReadValue(); err != nil {
		return NotJSON(err)
	}
	if _, err := f.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("not valid JSON: more follows the first value")
	}
	return nil
}

// Text returns the field at path in doc, which must have passed Check: a string's
// contents, a number, true or false as written, or nil for null. The result may alias doc.
//
// A dot in path steps into an object or, before a number, an array, unless a field has
// the dot in its name. A name matches exactly, or failing that as FoldName has it.
func (f *Finder) Text(doc []byte, path string) ([]byte, error) {
	value, err := f.find(doc, path, "")
	if err != nil {
		return nil, err
	}
	switch kind := value.Kind(); kind {
	case 'n':
		return nil, nil
	case '{', '[':
		return nil, fmt.Errorf("the field %q is %s: name a string or a number inside it, with a dot between", path, Describe(kind))
	case '"':
		if bytes.IndexByte(value, '\\') < 0 {
			return value[1 : len(value)-1 : len(value)-1], nil
		}
		text, err := jsontext.AppendUnquote([]byte{}, value)
		if err != nil {
			return nil, fmt.Errorf("the field %q is %w", path, NotJSON(err))
		}
		return text, nil
	}
	return value, nil
}

// find returns the value at path in doc, which is itself at the path within.
func (f *Finder) find(doc []byte, path, within string) (jsontext.Value, error) {
	for _, fold := range []bool{false, true} {
		for end := len(path); end >= 0; end = strings.LastIndexByte(path[:end], '.') {
			value, err := f.child(doc, path[:end], fold)
			switch {
			case err != nil || (value != nil && end == len(path)):
				return value, err
			case value != nil:
				return f.find(value, path[end+1:], within+path[:end+1])
			}
		}
	}
	var names []string
	err := f.children(doc, func(name []byte, _ jsontext.Value) {
		if len(names) < namesShownMax {
			names = append(names, fmt.Sprintf("%.40q", within+string(name)))
		}
	})
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("there is %w %q", ErrNoField, within+path)
	}
	return nil, fmt.Errorf("there is %w %q, only %s", ErrNoField, within+path, strings.Join(names, ", "))
}

// child returns the one member or element of doc with a name, or nil.
func (f *Finder) child(doc []byte, want string, fold bool) (found jsontext.Value, err error) {
	if fold {
		want = FoldName(want)
	}
	matches := 0
	err = f.children(doc, func(name []byte, value jsontext.Value) {
		if string(name) == want || (fold && FoldName(string(name)) == want) {
			found = value
			matches++
		}
	})
	if err == nil && matches > 1 {
		err = fmt.Errorf("%d fields could be %q: give them different names", matches, want)
	}
	return found, err
}

// children visits an object's members, or an array's elements named by their indexes. Values alias doc.
func (f *Finder) children(doc []byte, visit func(name []byte, value jsontext.Value)) error {
	f.open(doc)
	token, err := f.decoder.ReadToken()
	if err != nil {
		return NotJSON(err)
	}
	kind := token.Kind()
	for i := int64(0); kind == '{' || kind == '['; i++ {
		if next := f.decoder.PeekKind(); next == '}' || next == ']' {
			break
		}
		if kind == '[' {
			f.name = strconv.AppendInt(f.name[:0], i, 10)
		} else if quoted, err := f.decoder.ReadValue(); err != nil {
			return NotJSON(err)
		} else {
			f.name, _ = jsontext.AppendUnquote(f.name[:0], quoted) // A mangled name just fails to match.
		}
		value, err := f.decoder.ReadValue()
		if err != nil {
			return NotJSON(err)
		}
		end := int(f.decoder.InputOffset())
		visit(f.name, slices.Clip(doc[end-len(value):end]))
	}
	return nil
}

// FoldName returns the plain form of a column's or field's name: lower case, with
// one underscore for each run of spaces inside it. " Order ID" becomes "order_id".
func FoldName(name string) string {
	return strings.ToLower(strings.Join(strings.Fields(name), "_"))
}

// Describe names a kind of value for a user.
func Describe(kind jsontext.Kind) string {
	switch kind {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '0':
		return "a number"
	case '"':
		return "a string"
	case 'n':
		return "null"
	}
	return "true or false"
}

// NotJSON words the parser's complaint for a user.
func NotJSON(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("not valid JSON: it ends too soon")
	case !ok:
		return fmt.Errorf("not valid JSON: %w", err)
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("the field %.80q is given twice", syntax.JSONPointer.LastToken())
	}
	return fmt.Errorf("not valid JSON: %w", syntax.Err)
}
