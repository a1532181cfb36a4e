package main

import (
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
)

// parsedFlag is a flag whose text is checked as it is given, so a bad one is wrong usage.
type parsedFlag[T any] struct {
	target *T
	kind   string
	text   string
	parse  func(string) (T, error)
}

func (f *parsedFlag[T]) String() string { return f.text }

func (f *parsedFlag[T]) Type() string { return f.kind }

func (f *parsedFlag[T]) Set(text string) (err error) {
	f.text = text
	*f.target, err = f.parse(text)
	return err
}

// durationFlag defines a flag such as 36h or 7d. Its default is what target holds.
func durationFlag(flags *pflag.FlagSet, target *time.Duration, name, usage string) {
	flag := &parsedFlag[time.Duration]{target: target, kind: "DURATION", parse: settings.ParseDuration}
	if *target != 0 {
		flag.text = target.String()
	}
	flags.Var(flag, name, usage)
}

// sizeFlag defines a flag such as 512MiB. Its default is what target holds.
func sizeFlag(flags *pflag.FlagSet, target *int64, name, usage string) {
	flag := &parsedFlag[int64]{target: target, kind: "SIZE", parse: settings.ParseSize}
	if *target != 0 {
		flag.text = settings.FormatSize(*target)
	}
	flags.Var(flag, name, usage)
}

// positionFlag defines a flag such as earliest, 17 or -5d. Send it as target.String().
func positionFlag(flags *pflag.FlagSet, target *record.Position, name, usage string) {
	parse := func(text string) (record.Position, error) { return record.ParsePosition(text, time.Now()) }
	flags.Var(&parsedFlag[record.Position]{target: target, kind: "POSITION", parse: parse}, name, usage)
}

// partitionFlag defines --partition. The target stays nil unless it is given.
func partitionFlag(flags *pflag.FlagSet, target **int32, usage string) {
	flags.Var(&parsedFlag[*int32]{target: target, kind: "N", parse: parsePartition}, "partition", usage)
}

func parsePartition(text string) (*int32, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return nil, usagef("a partition is a number from 0 up")
	}
	return new(int32(n)), nil
}

// parseSettings reads the NAME=VALUE arguments of --set. The last of a name wins.
func parseSettings(pairs []string) (map[string]string, error) {
	values := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); !ok || name == "" {
			return nil, usagef("--set %s: write it as NAME=VALUE", printable(pair))
		}
		values[name] = value
	}
	return values, nil
}
