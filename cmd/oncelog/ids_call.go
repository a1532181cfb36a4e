package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/protoconv"
)

var idOpHelp = map[idset.Op]string{
	idset.Lock:     "Lock IDs; exit 1 unless every one is now locked by this owner",
	idset.Commit:   "Record IDs as done",
	idset.Rollback: "Release this owner's locks",
	idset.Check:    "Show the status of IDs",
	idset.Forget:   "Make IDs open again",
}

// idsCalls returns a subcommand for each operation on IDs.
func idsCalls() []builder {
	var list []builder
	for _, op := range idset.Ops {
		list = append(list, func(a *app) *cobra.Command { return idsCall(a, op) })
	}
	return list
}

// idsAnswer has the form of the HTTP routes' answer.
type idsAnswer struct {
	Status   []uint32 `json:"status"`
	Retaken  []uint32 `json:"retaken,omitempty"`
	Unlocked []uint32 `json:"unlocked,omitempty"`
	Owner    string   `json:"owner,omitempty"` // one that lock made up
}

func idsCall(a *app, op idset.Op) *cobra.Command {
	call := idset.Call{Op: op}
	var dryRun bool
	var topic topicIDFlags
	cmd := idsCommand(a, op.String()+" SET [ID...]", idOpHelp[op], cobra.MinimumNArgs(1), func(ctx context.Context, service idClient, args []string) (err error) {
		if topic.given() {
			return topic.run(ctx, a, service, args, op == idset.Forget, dryRun)
		}
		if call.IDs = args[1:]; len(call.IDs) == 0 {
			if call.IDs, err = readIDs(a, idset.IDBytesMax); err != nil {
				return err
			}
		}
		madeUp := ""
		switch {
		case dryRun:
			call.Op = idset.Check
		case call.Owner != "":
		case op == idset.Lock:
			madeUp = newOwner()
			call.Owner = madeUp
		case op == idset.Commit:
			call.Owner = newOwner()
		case op == idset.Rollback:
			return usagef("give the --owner that took the locks")
		}
		answer, err := sendIDs(ctx, service, args[0], &call)
		if err != nil {
			return err
		}
		if answer.Owner = madeUp; madeUp != "" && slices.Contains(answer.Status, uint32(idset.Locked)) {
			a.notef("to commit or roll back, give --owner %s", madeUp)
		}
		if dryRun {
			a.notef("nothing was forgotten; these are the statuses now")
		}
		return printIDs(a, &call, answer)
	})
	cmd.Long = cmd.Short + ".\n\nWith no ID, it reads one a line from standard input. It prints each ID with its status:\n" +
		"0 error (try again), 1 open, 2 locked by this owner, 3 busy, 4 exists."
	cmd.Flags().StringVar(&call.Owner, "owner", "", "the `NAME` of this one attempt, the same for its lock and its commit")
	if op == idset.Lock {
		durationFlag(cmd.Flags(), &call.Timeout, "timeout", "how long the locks last (default the set's lock timeout)")
	}
	if op == idset.Forget {
		cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the statuses, and forget nothing")
	}
	if op == idset.Check || op == idset.Forget {
		topic.define(cmd)
	}
	return cmd
}

func newOwner() string { return strings.ToLower(rand.Text()) }

// readIDs reads one ID a line, skipping blank lines.
func readIDs(a *app, bytesMax int) (ids []string, err error) {
	lines, n := bufio.NewScanner(a.stdin), 1
	for ; lines.Scan(); n++ {
		id := lines.Text()
		if n == 1 {
			id = strings.TrimPrefix(id, "\uFEFF")
		}
		switch {
		case len(id) > bytesMax:
			return nil, fmt.Errorf("line %d is longer than an ID's limit of %d bytes", n, bytesMax)
		case id != "" && len(ids) == idset.IDsMax:
			return nil, fmt.Errorf("line %d is past the limit of %d IDs in one call; split the input", n, idset.IDsMax)
		case id != "":
			ids = append(ids, id)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d is longer than an ID's limit of %d bytes", n, bytesMax)
	}
	if lines.Err() == nil && len(ids) == 0 {
		return nil, usagef("give IDs as arguments, or one a line on standard input")
	}
	return ids, lines.Err()
}

func sendIDs(ctx context.Context, service idClient, set string, call *idset.Call) (idsAnswer, error) {
	status, flagged, err := protoconv.CallIDs(ctx, service, set, call)
	if call.Op == idset.Lock {
		return idsAnswer{Status: status, Retaken: flagged}, err
	}
	return idsAnswer{Status: status, Unlocked: flagged}, err
}

func printIDs(a *app, call *idset.Call, answer idsAnswer) error {
	err := a.print(answer, func(t *table) {
		for i, status := range answer.Status {
			word := idset.Status(status).String()
			if _, is := slices.BinarySearch(answer.Retaken, uint32(i)); is {
				word += " (retaken)"
			} else if _, is := slices.BinarySearch(answer.Unlocked, uint32(i)); is {
				word += " (unlocked)"
			}
			t.row(call.IDs[i], status, word)
		}
	})
	failed := func(status uint32) bool {
		return status == uint32(idset.Failed) || call.Op == idset.Lock && status != uint32(idset.Locked)
	}
	if err == nil && slices.ContainsFunc(answer.Status, failed) {
		return errSilent
	}
	return err
}
