package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
)

func newTxn(*app) *cobra.Command {
	return &cobra.Command{Use: "txn", Short: "List and abort transactions"}
}

func newTxnList(a *app) *cobra.Command {
	req := &oncelogv1.ListTxnsRequest{}
	cmd := &cobra.Command{Use: "list", Short: "List open transactions, which hold back readers of committed records", Args: cobra.NoArgs}
	cmd.Flags().BoolVar(&req.All, "all", false, "also list transactional IDs with no open transaction")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		txns, err := stub(a, oncelogv1connect.NewTxnServiceClient)
		if err != nil {
			return err
		}
		res, err := txns.ListTxns(cmd.Context(), req)
		if err != nil {
			return err
		}
		return a.print(res, func(t *table) {
			t.row("ID", "STATE", "PRODUCER", "EPOCH", "AGE", "TIMEOUT", "WRITES TO")
			for _, txn := range res.Txns {
				age := "-"
				if txn.Began != nil {
					age = time.Since(txn.Began.AsTime()).Round(time.Second).String()
				}
				t.row(txn.Id, txn.State, txn.ProducerId, txn.Epoch, age, (time.Duration(txn.TimeoutMs) * time.Millisecond).String(), txnTargets(txn))
			}
		})
	}
	return a.clientCommand(cmd)
}

// txnTargetsShown keeps a row short. --json has them all.
const txnTargetsShown = 4

func txnTargets(txn *oncelogv1.Txn) string {
	shown := slices.Clone(txn.Partitions[:min(len(txn.Partitions), txnTargetsShown)])
	if more := len(txn.Partitions) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprintf("%d more", more))
	}
	if txn.Offsets {
		shown = append(shown, "offsets")
	}
	if len(shown) == 0 {
		return "-"
	}
	return strings.Join(shown, ", ")
}

func newTxnAbort(a *app) *cobra.Command {
	req := &oncelogv1.AbortTxnRequest{}
	cmd := &cobra.Command{Use: "abort ID", Short: "Abort a transactional ID's open transaction, and fence its producer", Args: cobra.ExactArgs(1)}
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "show the transaction, and leave it open")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		txns, err := stub(a, oncelogv1connect.NewTxnServiceClient)
		if err != nil {
			return err
		}
		req.Id = args[0]
		res, err := txns.AbortTxn(cmd.Context(), req)
		if err != nil {
			return err
		}
		verb := "aborted"
		if req.DryRun {
			verb = "would abort"
		}
		a.notef("%s the transaction of %s (%s)", verb, printable(req.Id), txnTargets(res.Txn))
		return a.print(res, nil)
	}
	return a.clientCommand(cmd)
}
