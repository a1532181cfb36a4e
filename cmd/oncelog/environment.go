package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

const environmentNote = "oncelog-environment"

// fromEnvironment lets ONCELOG_* variables stand in for the named flags:
// ONCELOG_MAX_DISK for --max-disk. A flag on the command line wins.
func fromEnvironment(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		variable := "ONCELOG_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flag := flags.Lookup(name)
		flag.Annotations = map[string][]string{environmentNote: {variable}}
		flag.Usage += " [$" + variable + "]"
	}
}

// applyEnvironment fills in flags from their variables. The variable of a repeatable
// flag holds values separated by spaces, and those on the command line come after them.
func (a *app) applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[environmentNote] {
			text := a.getenv(variable)
			if text == "" || err != nil {
				continue
			}
			if list, ok := flag.Value.(pflag.SliceValue); ok {
				err = list.Replace(append(strings.Fields(text), list.GetSlice()...))
			} else if !flag.Changed {
				err = flags.Set(flag.Name, text)
			}
			if err != nil {
				err = fmt.Errorf("%s: %w", variable, err)
			}
		}
	})
	return err
}
