package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/internal/storage/datadir"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(run(ctx, &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv}, os.Args[1:]))
}

// app is what one run of the program shares among its commands.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string
	json           bool // --json was given
	connection     connection
}

// usageError is a mistake in how the program was called, which exits with status 2.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// errSilent exits with status 1, for a command that has already said why.
var errSilent = errors.New("failed")

// run executes one command line and returns the exit status.
func run(ctx context.Context, a *app, args []string) int {
	defer a.connection.close()
	a.stdout, a.stderr = guarded(a.stdout), guarded(a.stderr)
	root := newRoot(a)
	started := false // Whatever cobra refuses before a command starts is wrong usage.
	walk(root, func(cmd *cobra.Command) {
		work := cmd.RunE
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			started = true
			err := work(cmd, args)
			if failed := handBack(cmd); failed != nil {
				return errors.Join(err, failed)
			}
			return err
		}
	})
	root.SetArgs(append([]string{}, args...)) // never nil, which cobra takes for os.Args
	cmd, err := root.ExecuteContextC(ctx)
	_, misused := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return 0
	case misused || !started:
		fmt.Fprintf(a.stderr, "oncelog: %v\nUsage: %s\nRun '%s --help' for more.\n", err, cmd.UseLine(), cmd.CommandPath())
		return exitUsage
	case errors.Is(err, errSilent):
	case err == ctx.Err(): //nolint:errorlint // A wrapped error has more to say.
		fmt.Fprintln(a.stderr, "oncelog: interrupted")
	default:
		fmt.Fprintf(a.stderr, "oncelog: %v\n", err)
	}
	return exitFailure
}

// handBack follows a command that worked on a stopped server's directory. Run
// with sudo, it would otherwise leave files there that the server cannot open.
func handBack(cmd *cobra.Command) error {
	data := cmd.Flags().Lookup("data")
	if data == nil || data.Value.String() == "" || cmd.Name() == "serve" || cmd.Name() == "dev" {
		return nil
	}
	return datadir.HandBack(data.Value.String())
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "oncelog",
		Short: "A durable event log that speaks Kafka's protocol and stores each event once",
		Example: `  oncelog serve &
  oncelog produce events events.jsonl
  oncelog consume events --last 10`,
		Version:           buildVersion(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.applyEnvironment(cmd.Flags()) },
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	for _, c := range commands {
		cmd := c.build(a)
		for _, build := range c.subcommands {
			cmd.AddCommand(build(a))
		}
		root.AddCommand(cmd)
	}
	root.InitDefaultCompletionCmd()
	walk(root, func(cmd *cobra.Command) {
		if cmd.RunE == nil {
			cmd.Args, cmd.RunE, cmd.SuggestionsMinimumDistance = cobra.ArbitraryArgs, runParent, 2
		}
	})
	return root
}

// runParent answers a command that is only a name for its subcommands.
func runParent(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usagef("unknown command %q: did you mean %q?", args[0], near[0])
	}
	return usagef("unknown command %q", args[0])
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		walk(child, visit)
	}
}
