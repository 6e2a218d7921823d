import * as Radix from "@radix-ui/react-dialog";
import clsx from "clsx";
import { X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Button } from "./Button";
import { Form, type FormProps } from "./Form";

type DialogProps = {
  title: string;
  description?: ReactNode;
  isWide?: boolean;
  onClose: () => void;
  children?: ReactNode;
};

/** A modal dialog that is open while it is mounted. */
export function Dialog({ title, description, isWide, onClose, children }: DialogProps) {
  const [previousFocus] = useState(document.activeElement as HTMLElement | null);
  return (
    <Radix.Root open onOpenChange={onClose}>
      <Radix.Portal>
        <Radix.Overlay className="backdrop">
          <Radix.Content
            className={clsx("dialog stack", isWide && "wide")}
            onCloseAutoFocus={() => previousFocus?.focus()}
            // An accidental click outside the dialog must not discard form input.
            onInteractOutside={(event) => event.preventDefault()}
          >
            <header>
              <Radix.Title>{title}</Radix.Title>
              <Radix.Description className="muted">{description}</Radix.Description>
            </header>
            {children}
            <Button className="dialog-close" variant="ghost" icon={X} label="Close" onClick={onClose} />
          </Radix.Content>
        </Radix.Overlay>
      </Radix.Portal>
    </Radix.Root>
  );
}

/** A form in a dialog that closes after a successful submit. Without fields, it is a confirmation dialog. */
export function FormDialog({
  title,
  description,
  isWide,
  onClose,
  onSubmit,
  actions,
  ...formProps
}: DialogProps & FormProps) {
  return (
    <Dialog {...{ title, description, isWide, onClose }}>
      <Form
        {...formProps}
        onSubmit={(values) => onSubmit(values).then(onClose)}
        actions={
          <>
            {actions}
            <Button onClick={onClose}>Cancel</Button>
          </>
        }
      />
    </Dialog>
  );
}
