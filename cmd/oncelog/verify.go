package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/internal/storage/inspect"
)

func newVerify(a *app) *cobra.Command {
	var repair, dryRun bool
	cmd := &cobra.Command{
		Use:   "verify --data DIR [--repair]",
		Short: "Check every checksum and index of a stopped node or a backup",
		Long: "Check every checksum and index of a stopped node or a backup.\n\n" +
			"Without --repair nothing is changed, and the report says what a repair would lose.\n" +
			"The exit status is 1 if damage is left.",
		Args: cobra.NoArgs,
	}
	data := dataFlag(cmd, "the data `DIR` or backup to check")
	cmd.Flags().BoolVar(&repair, "repair", false, "rebuild indexes, set damaged bytes aside, and give up the records in them")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "with --repair: show what would be lost, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *data == "" {
			return usagef("--data must name the directory to check")
		}
		bar := a.progress("checking", -1)
		report, err := verify.Run(vfs.OS(), *data, verify.Options{Repair: repair && !dryRun, Pace: paceBy(cmd.Context(), bar)})
		if _ = bar.Finish(); err != nil {
			return err
		}
		err = a.print(report, func(t *table) {
			for _, f := range report.Findings {
				printFinding(t, f, report.Repaired)
			}
		})
		if err != nil {
			return err
		}
		return a.concludeVerify(report)
	}
	return a.jsonCommand(cmd)
}

func printFinding(t *table, f *inspect.Finding, repaired bool) {
	t.row(fmt.Sprintf("%s is damaged at byte %d: %s", f.Path, f.Pos, f.Problem))
	switch {
	case f.Remedy != "":
		t.row("  it cannot be repaired here: " + f.Remedy)
	case f.Loss == "" && repaired:
		t.row("  rebuilt, with nothing lost")
	case f.Loss == "":
		t.row("  a repair rebuilds it, with nothing lost")
	case repaired:
		t.row("  lost: " + f.Loss)
	default:
		t.row("  a repair loses " + f.Loss)
	}
	if f.Aside != "" {
		t.row("  set aside in " + f.Aside)
	}
}

func (a *app) concludeVerify(r *verify.Report) error {
	checked := fmt.Sprintf("checked %s, %s, %s", plural(r.Shards, "shard"), plural(r.Files, "file"), settings.FormatSize(r.Bytes))
	faults := plural(len(r.Findings), "fault")
	switch {
	case len(r.Findings) == 0:
		a.notef("%s: no damage", checked)
		return nil
	case r.Repaired:
		a.notef("%s: repaired %s", checked, faults)
		return nil
	case slices.ContainsFunc(r.Findings, func(f *inspect.Finding) bool { return f.Remedy != "" }):
		a.notef("%s: found %s, and changed nothing", checked, faults)
	default:
		a.notef("%s: found %s; restore a backup, in a cluster replace this node, or accept the losses with --repair", checked, faults)
	}
	return errSilent
}
