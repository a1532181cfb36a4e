package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/fault"
)

// confirmation holds the flags of a command whose change of settings can delete records or IDs.
type confirmation struct{ yes, dryRun bool }

func (c *confirmation) define(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "on a terminal, do not ask before a change that deletes records or IDs")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show what would go, and change nothing")
	return cmd
}

// proceed reports whether to make a change. On a terminal it first says what the change
// would delete, and asks. A script is never asked.
func (c *confirmation) proceed(ctx context.Context, a *app, change *oncelogv1.PreviewChangeRequest) (bool, error) {
	if !c.dryRun && (c.yes || !isTerminal(a.stdin) || !isTerminal(a.stderr)) {
		return true, nil
	}
	service, err := stub(a, oncelogv1connect.NewSettingsServiceClient)
	if err != nil {
		return false, err
	}
	res, err := service.PreviewChange(ctx, change)
	if errors.Is(err, fault.Unsupported) {
		res, err = &oncelogv1.PreviewChangeResponse{Losses: []string{"This server is too old to say what the change deletes."}}, nil
	}
	switch {
	case err != nil:
		return false, err
	case c.dryRun:
		a.notef("dry run: nothing was changed")
		return false, a.print(res, func(t *table) {
			for _, loss := range res.Losses {
				t.row(loss)
			}
			if len(res.Losses) == 0 {
				t.row("The change deletes nothing now.")
			}
		})
	case len(res.Losses) == 0:
		return true, nil
	}
	for _, loss := range res.Losses {
		a.notef("%s", printable(loss))
	}
	err = a.ask(ctx, "This cannot be undone. Go on?")
	return err == nil, err
}

// ask returns nil if the user answers yes.
func (a *app) ask(ctx context.Context, question string) error {
	fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answer := make(chan string, 1)
	go func() { // A read of the terminal cannot be interrupted, and ends with the process.
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // The end of input is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case word := <-answer:
		if word != "y" && word != "yes" {
			return errors.New("nothing was changed")
		}
		return nil
	}
}
