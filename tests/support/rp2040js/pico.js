// node pico.js FLASH.bin: boots an image as the ROM would, with UART0 on a loopback port.
// Prints one line of JSON when the firmware is listening. rp2040js has no ROM, so this stands in for it.
import { readFileSync } from 'node:fs';
import { RP2040 } from 'rp2040js';
import { serve } from './serve.js';

const FLASH = 0x10000000, BOOT_COPY = 0x20041f00, RESETS = 0x4000c000;
const chip = new RP2040();
const uart = chip.uart[0];
const warnings = [];
const fail = (_, message) => { throw new Error(message); };
chip.logger = { debug() {}, info() {}, warn: (name, message) => warnings.push(`${name}: ${message}`), error: fail };

function run(instructions) {
  while (instructions--) chip.clock.tick((chip.core.executeInstruction() * 1e9) / chip.clkSys);
}

function runUntil(done, what) {
  for (let left = 1e6; !done(); left--) left ? run(1) : fail('', `the firmware never ${what}`);
}

// Flash stays blank until the boot stage has enabled the SSI for reads that need no command.
const image = readFileSync(process.argv[2]);
const ssi = chip.peripherals[0x18000];
chip.writeUint32(RESETS, 0x1fffdbf); // all but the flash's pins
chip.sram.set(image.subarray(0, 256), BOOT_COPY - 0x20000000);
chip.core.PC = chip.core.SP = BOOT_COPY;
runUntil(() => ssi.ssienr && ssi.spictlr0 >>> 24, 'set up the flash');
chip.flash.set(image);
runUntil(() => chip.gpio[1].functionSelect === 2, 'connected the UART');

serve(uart, run, {
  clock_hz: chip.clkSys,
  baud: uart.baudRate,
  uart: [uart.enabled, uart.txEnabled, uart.rxEnabled, uart.wordLength],
  functions: [chip.gpio[0].functionSelect, chip.gpio[1].functionSelect],
  in_reset: chip.readUint32(RESETS),
  vectors: chip.core.VTOR - FLASH,
  flash_divider: ssi.baudr,
  warnings,
});
