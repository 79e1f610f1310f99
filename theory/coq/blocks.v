From Coq Require Import Reals Lra Lia Classical_Prop FunctionalExtensionality.
Require Import language sums vectors.

(* The facts about blocks of the identity. Each matrix takes its own shape as two arguments, and ignores them. *)

Definition one_if_equal (a b : nat) : ℝ := if Nat.eqb a b then 1 else 0.

(* The first h columns of the n × n identity. *)
Definition top {n h} (_ _ : ℝ) : matrix n h := fun i j => one_if_equal (place i) (place j).

(* The last h columns of the n × n identity. *)
Definition bottom {n h} (_ _ : ℝ) : matrix n h :=
  fun i j => one_if_equal (place i + Pos.to_nat h) (place j + Pos.to_nat n).

(* The h × d matrix (I I … I). *)
Definition copies {h d} (_ _ : ℝ) : matrix h d := fun i j => one_if_equal (place i) (place j mod Pos.to_nat h).

Lemma index_exists k a : (a < k)%nat -> exists i : Fin.t k, place i = a.
Proof.
  revert a; induction k as [| k H]; intros [| a] A; try lia; [now exists Fin.F1 |].
  destruct (H a) as [i <-]; [lia | now exists (Fin.FS i)].
Qed.

Ltac compare_places :=
  unfold top, bottom, kronecker, one_if_equal;
  repeat match goal with i : index _ |- _ => generalize (place_lt i); revert i end; intros;
  repeat match goal with |- context [Nat.eqb ?a ?b] => destruct (Nat.eqb_spec a b) end; lra || (exfalso; lia).

Lemma sum_at_place {n} (f : vector n) a c : (a < Pos.to_nat n)%nat ->
  (forall i, f i = one_if_equal (place i) a * c) -> sum f = c.
Proof.
  intros [j <-]%index_exists H; rewrite (sum_ext _ _ H); apply (sum_kronecker j (fun _ => c)).
Qed.

Lemma TWO_BLOCKS (n h h' : size) : n = h + h' :> ℝ ->
  let T := @top n h n h in let B := @bottom n h' n h' in
  (forall i u, T i u >= 0) /\ (forall u v, (Σ i, T i u * T i v) = kronecker u v) /\
  (forall u, (Σ i, T i u * 1) = 1) /\
  (forall i u, B i u >= 0) /\ (forall u v, (Σ i, B i u * B i v) = kronecker u v) /\
  (forall u, (Σ i, B i u * 1) = 1) /\
  (forall u v, (Σ i, T i u * B i v) = 0) /\ (forall i u v, T i u * B i v = 0).
Proof.
  rewrite <- !size_nat at 1; rewrite <- plus_INR; intros N%INR_eq; cbv zeta.
  repeat split; intros; try compare_places; pose proof (place_lt u).
  1, 2: apply (sum_at_place _ (place u)); [lia | intros; compare_places].
  1, 2: apply (sum_at_place _ (Pos.to_nat h + place u)); [lia | intros; compare_places].
  apply sum_of_zeros; intros; compare_places.
Qed.

Lemma STACKED (n h h' : size) (a : vector h) (f : ℝ -> ℝ) (b : vector h') : n = h + h' :> ℝ ->
  (forall u, f (a u) = 0) -> (forall u, f (b u) = 0) ->
  forall i, f ((Σ u, @top n h n h i u * a u) + (Σ u, @bottom n h' n h' i u * b u)) = 0.
Proof.
  rewrite <- !size_nat at 1; rewrite <- plus_INR; intros N%INR_eq A B i.
  pose proof (place_lt i); destruct (lt_dec (place i) (Pos.to_nat h)).
  - destruct (index_exists (Pos.to_nat h) (place i)) as [u U]; [easy |]; rewrite <- (A u); f_equal.
    rewrite <- (sum_kronecker u a), <- Rplus_0_r; f_equal; [apply sum_ext | apply sum_of_zeros]; intros; compare_places.
  - destruct (index_exists (Pos.to_nat h') (place i - Pos.to_nat h)) as [u U]; [lia |]; rewrite <- (B u); f_equal.
    rewrite <- (sum_kronecker u b), <- Rplus_0_l; f_equal; [apply sum_of_zeros | apply sum_ext]; intros; compare_places.
Qed.

Lemma add_up_split a b f :
  @add_up (a + b) (fun i => f (place i)) = @add_up a (fun i => f (place i)) + @add_up b (fun i => f (a + place i)%nat).
Proof. revert f; induction a as [| a H]; intros; simpl; [| rewrite (H (fun x => f (S x)))]; ring. Qed.

Lemma add_up_in_blocks q h f : @add_up (q * h) (fun j => f (place j)) =
  @add_up q (fun a => @add_up h (fun b => f (place a * h + place b)%nat)).
Proof.
  revert f; induction q as [| q H]; intros; simpl; [easy |]; rewrite add_up_split, (H (fun x => f (h + x)%nat)).
  do 2 f_equal; extensionality a; f_equal; extensionality b; f_equal; lia.
Qed.

Lemma sum_in_blocks {d} q h f : Pos.to_nat d = (Pos.to_nat q * Pos.to_nat h)%nat ->
  (Σ j : index d, f (place j)) = Σ (a : index q) (b : index h), f (place a * Pos.to_nat h + place b)%nat.
Proof. unfold sum, index; intros ->; apply add_up_in_blocks. Qed.

Lemma SIDE_BY_SIDE (d q h : size) : d = q * h :> ℝ -> let C := @copies h d h d in
  (forall u j, C u j >= 0) /\ forall u v, (Σ j, C u j * C v j) = q * kronecker u v.
Proof.
  rewrite <- !size_nat at 1; rewrite <- mult_INR; intros N%INR_eq; unfold copies; split; intros; [compare_places |].
  rewrite <- sum_constant, (sum_in_blocks q h
    (fun j => one_if_equal (place u) (j mod Pos.to_nat h) * one_if_equal (place v) (j mod Pos.to_nat h)) N).
  apply sum_ext; intros a; apply (sum_at_place _ (place u)); [apply place_lt | intros b].
  rewrite <- (Nat.mod_unique _ _ (place a) (place b)); [compare_places | apply place_lt | lia].
Qed.
