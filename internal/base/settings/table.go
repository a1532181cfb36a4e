package settings

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Values maps settings' names to their text.
type Values map[string]string

// Type is a setting's type, numbered as in Kafka's DescribeConfigs.
type Type int8

// The types.
const (
	TypeBool   Type = 1
	TypeString Type = 2
	TypeInt    Type = 3
	TypeLong   Type = 5
	TypeDouble Type = 6
	TypeList   Type = 7
)

// Info describes one setting.
type Info struct {
	Name    string
	Type    Type
	Default string
	Doc     string
	// NoEffect marks a Kafka setting that is accepted and stored but changes nothing here.
	NoEffect bool
	// BrokerName is the node setting that gives a topic setting's default, if any.
	BrokerName string
}

// def is a setting of the struct T. set stores text in it and returns the canonical text.
type def[T any] struct {
	Info
	set func(into *T, text string) (string, error)
}

func (d def[T]) brokerName(name string) def[T] {
	d.BrokerName = name
	return d
}

type table[T any] []def[T]

func (t table[T]) find(name string) (def[T], bool) {
	i := slices.IndexFunc(t, func(d def[T]) bool { return d.Name == name })
	if i < 0 {
		return def[T]{}, false
	}
	return t[i], true
}

func (t table[T]) infos() []Info {
	infos := make([]Info, len(t))
	for i, d := range t {
		infos[i] = d.Info
	}
	slices.SortFunc(infos, func(a, b Info) int { return strings.Compare(a.Name, b.Name) })
	return infos
}

func (t table[T]) names() []string {
	names := make([]string, len(t))
	for i, d := range t {
		names[i] = d.Name
	}
	return names
}

func (t table[T]) defaults() T {
	var v T
	for _, d := range t {
		if _, err := d.set(&v, d.Default); err != nil {
			panic(fmt.Sprintf("settings: the default of %s is invalid: %v", d.Name, err))
		}
	}
	return v
}

// ValueBytesMax bounds the text of one setting.
const ValueBytesMax = 32 << 10

// apply is set with an error that names the setting as the user spelled it.
func (d def[T]) apply(into *T, name, text string) (string, error) {
	if len(text) > ValueBytesMax {
		return "", fault.New(fault.InvalidSetting, "the value of %s is %d bytes, over the limit of %d", name, len(text), ValueBytesMax)
	}
	canonical, err := d.set(into, strings.TrimSpace(text))
	if err != nil {
		return "", fault.New(fault.InvalidSetting, "invalid value %q for %s: %v", text, name, err)
	}
	return canonical, nil
}

func number[T any, N int | int32 | int64](name string, value, least, most N, doc string, field func(*T) *N) def[T] {
	typ := TypeLong
	if int64(most) <= math.MaxInt32 {
		typ = TypeInt
	}
	return def[T]{Info{Name: name, Type: typ, Default: fmt.Sprint(value), Doc: doc}, func(into *T, text string) (string, error) {
		n, err := parseNumber(name, text)
		switch {
		case err != nil:
			return "", err
		case n < int64(least):
			return "", fmt.Errorf("it must be at least %d", least)
		case n > int64(most):
			return "", fmt.Errorf("it must be at most %d", most)
		}
		*field(into) = N(n)
		return strconv.FormatInt(n, 10), nil
	}}
}

// parseNumber reads an integer, or a duration or size where the name has that unit.
func parseNumber(name, text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err == nil:
		return n, nil
	case strings.HasSuffix(name, ".ms"):
		d, err := ParseDuration(text)
		if err == nil && d != Millis(d.Milliseconds()) {
			err = fmt.Errorf("it must be a whole number of milliseconds")
		}
		return d.Milliseconds(), err
	case strings.Contains(name, "bytes") || strings.HasSuffix(name, "buffer.size"):
		return ParseSize(text)
	}
	return 0, fmt.Errorf("it must be a whole number")
}

func long[T any](name string, value, least int64, doc string, field func(*T) *int64) def[T] {
	return number(name, value, least, math.MaxInt64, doc, field)
}

func integer[T any](name string, value, least int, doc string, field func(*T) *int) def[T] {
	return number(name, value, least, math.MaxInt32, doc, field)
}

func ratio[T any](name, value, doc string, field func(*T) *float64) def[T] {
	return def[T]{Info{Name: name, Type: TypeDouble, Default: value, Doc: doc}, func(into *T, text string) (string, error) {
		f, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(f) || f < 0 || f > 1 {
			return "", fmt.Errorf("it must be a number from 0 to 1")
		}
		*field(into) = f
		canonical := strconv.FormatFloat(f, 'f', -1, 64)
		if !strings.Contains(canonical, ".") {
			canonical += ".0"
		}
		return canonical, nil
	}}
}

func boolean[T any](name string, value bool, doc string, field func(*T) *bool) def[T] {
	return def[T]{Info{Name: name, Type: TypeBool, Default: strconv.FormatBool(value), Doc: doc}, func(into *T, text string) (string, error) {
		text = strings.ToLower(text)
		if text != "true" && text != "false" {
			return "", fmt.Errorf("it must be true or false")
		}
		*field(into) = text == "true"
		return text, nil
	}}
}

// choice is one of a few words. The first is the default.
func choice[T any](name string, words []string, doc string, store func(into *T, word string)) def[T] {
	return def[T]{Info{Name: name, Type: TypeString, Default: words[0], Doc: doc}, func(into *T, text string) (string, error) {
		if !slices.Contains(words, text) {
			return "", fmt.Errorf("it must be one of %s", strings.Join(words, ", "))
		}
		store(into, text)
		return text, nil
	}}
}

func list[T any](name, value, doc string, store func(into *T, items []string) error) def[T] {
	return def[T]{Info{Name: name, Type: TypeList, Default: value, Doc: doc}, func(into *T, text string) (string, error) {
		items := SplitList(text)
		return strings.Join(items, ","), store(into, items)
	}}
}

func strs[T any](name, doc string, field func(*T) *[]string) def[T] {
	return list(name, "", doc, func(into *T, items []string) error {
		*field(into) = items
		return nil
	})
}

// SplitList returns the items of a comma-separated list, trimmed and without repeats.
func SplitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// inert is a Kafka setting that is checked for its type and otherwise ignored.
func inert[T any](name string, typ Type, value, why string) def[T] {
	d := def[T]{set: func(_ *T, text string) (string, error) { return text, nil }}
	switch typ {
	case TypeBool:
		d = boolean(name, false, "", func(*T) *bool { return new(bool) })
	case TypeInt, TypeLong:
		d = long(name, 0, -2, "", func(*T) *int64 { return new(int64) })
	}
	d.Info = Info{Name: name, Type: typ, Default: value, Doc: why, NoEffect: true}
	return d
}

// unknown refuses a name and suggests the nearest known one.
func unknown(kind, name string, known []string) error {
	const shownBytesMax = 100
	name = name[:min(len(name), shownBytesMax)]
	lower := strings.ToLower(name)
	nearest := slices.MinFunc(known, func(a, b string) int { return editDistance(lower, a) - editDistance(lower, b) })
	return fault.New(fault.InvalidSetting, "unknown %s setting %q; the nearest known one is %s", kind, name, nearest)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
